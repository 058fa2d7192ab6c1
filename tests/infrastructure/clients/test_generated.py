"""Clients that common generators make from the OpenAPI document, run as the manual shows them."""

import re
import shutil
from pathlib import Path

import pytest
import pytest_asyncio

from tests.docs.pages import examples, run, texts_to
from tests.support.java import classpath
from tests.support.site import open_site
from tests.support.waiting import until

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.timeout(900)]
HERE = Path(__file__).parent
PAGE = "guides/generated-clients.md"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def site(tmp_path_factory):
    async with open_site(tmp_path_factory.mktemp("site"), providers={"solapi": {}}) as site:
        site.key = site.http.headers["authorization"].removeprefix("Bearer ")
        yield site


def command_with(word):
    [command] = [line for line in examples(PAGE, "sh").splitlines() if word in line]
    return command


def printed_by(program):
    return re.findall(r"\) ?;? // (.*)", program)


async def test_a_typescript_client_compiles_strictly_and_sends(site):
    for name in ("package.json", "package-lock.json", "mistakes.ts"):
        shutil.copy(HERE / name, site.folder)
    program = examples(PAGE, "typescript")
    (site.folder / "send.ts").write_text(program, encoding="utf-8")
    await run(site, "npm", "ci", "--include=dev", "--ignore-scripts", "--no-audit", "--no-fund")

    generate = command_with("openapi-typescript")
    await run(site, "bash", "-ec", generate)
    await run(
        site,
        "bash",
        "-ec",
        generate.replace("/openapi", "/v1/me/openapi").replace("pabal.d", "me.d"),
    )
    strictly = "--strict", "--module", "nodenext", "--target", "es2022"
    await run(site, "npx", "tsc", *strictly, "send.ts", "mistakes.ts", "me.d.ts")
    printed = await run(site, "node", "send.js", PABAL_KEY=site.key)

    assert printed.splitlines() == printed_by(program)
    texts = await until(lambda: texts_to(site, "+821020000090"))
    assert texts == [("SMS", "Order 125 has arrived.")]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def run_kotlin(site):
    """Generate and compile the Kotlin client, with the manual's program and `Tour.kt`."""
    generator = f'java -jar {classpath(HERE / "generator.pom.xml")} "$@"'
    generate = command_with("-g kotlin")
    await run(site, "bash", "-ec", f"openapi-generator-cli() {{ {generator}; }}; {generate}")
    (site.folder / "Send.kt").write_text(examples(PAGE, "kotlin"), encoding="utf-8")
    jars = classpath(HERE / "kotlin.pom.xml")
    compiler = "java", "-cp", jars, "org.jetbrains.kotlin.cli.jvm.K2JVMCompiler", "-no-stdlib"
    sources = "pabal-kotlin/src/main", "Send.kt", HERE / "Tour.kt"
    await run(site, *compiler, "-cp", jars, "-d", "classes", *sources)
    return lambda main: run(site, "java", "-cp", f"classes:{jars}", main, PABAL_KEY=site.key)


async def test_a_kotlin_client_sends(site, run_kotlin):
    assert (await run_kotlin("SendKt")).splitlines() == printed_by(examples(PAGE, "kotlin"))
    texts = await until(lambda: texts_to(site, "+821020000100"))
    assert texts == [("SMS", "Order 126 has arrived.")]


async def test_a_kotlin_client_carries_typed_parameters_and_fields_of_several_types(run_kotlin):
    assert (await run_kotlin("tour.TourKt")).splitlines() == [
        "{age=31.0, city=Seoul, member=true}",
        *("1", "true", "600", "[solapi]", "[]", "5", "true"),
    ]


@pytest.mark.usefixtures("run_kotlin")
async def test_no_kotlin_class_is_empty(site):
    models = list((site.folder / "pabal-kotlin/src/main").rglob("models/*.kt"))
    assert len(models) > 100
    assert [each.stem for each in models if "@Json(name" not in each.read_text()] == []
