"""`pabal-consumer` and `pabal-client`, installed far from the checkout."""

import json
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
OLDER_NEIGHBOURS = (
    "confluent-kafka==2.6.0",
    "sqlalchemy==2.0.30",
    "redis==5.0.8",
    "starlette==0.37.2",
)

CONSUME = """
import sys
from pabal.consumer import ParallelConsumer
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

kafka, name = {"bootstrap.servers": sys.argv[1]}, sys.argv[2]
admin, producer = AdminClient(kafka), Producer(kafka)
admin.create_topics([NewTopic(name, 1)])[name].result()
producer.produce(name, b"hello")
producer.flush(30)

async def handle(record):
    print(record.value.decode())
    consumer.stop()

consumer = ParallelConsumer(kafka | {"group.id": name}, [name], handle)
consumer.run_sync()
"""


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Environment:
    """An empty virtual environment."""

    def __init__(self, folder):
        run(sys.executable, "-m", "venv", "--without-pip", folder)
        self.folder = folder

    def pip(self, *arguments):
        return run(sys.executable, "-m", "pip", "--python", self.folder / "bin/python", *arguments)

    def python(self, *arguments):
        return run(self.folder / "bin/python", "-I", *arguments, cwd=self.folder)


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path / "venv")


def project(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize("name", ["consumer", "client"])
def test_each_has_the_version_of_the_platform(name):
    assert project(ROOT / "packages" / name)["version"] == project(ROOT)["version"]


def test_the_consumers_wheel_is_whole_and_needs_three_other_distributions(environment, tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT / "packages/consumer")
    [wheel] = tmp_path.glob("*.whl")  # built from the sdist
    with zipfile.ZipFile(wheel) as archive:
        modules = {name for name in archive.namelist() if name.endswith(".py")}
    sources = [*ROOT.glob("src/pabal/consumer/**/*.py"), *ROOT.glob("src/pabal/log/**/*.py")]
    assert modules == {str(path.relative_to(ROOT / "src")) for path in sources}

    environment.pip("install", "--no-compile", wheel)
    assert len(json.loads(environment.pip("list", "--format=json"))) == 4
    optional = "pabal/consumer/metrics.py", "pabal/consumer/tracing.py"
    names = [name.removesuffix(".py").replace("/", ".") for name in modules - set(optional)]
    environment.python("-c", f"import {', '.join(names)}")


def test_both_install_from_git_beside_older_libraries_and_uninstall_apart(
    environment, tmp_path, kafka, unique_name
):
    repository = tmp_path / "repository"
    for folder in ("packages", "src"):
        unwanted = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / folder, repository / folder, ignore=unwanted)
    git = "git", "-C", repository, "-c", "user.name=Test", "-c", "user.email=test@example.com"
    for command in (["init"], ["add", "."], ["commit", "-m", "Source"]):
        run(*git, *command)
    url = f"git+{repository.as_uri()}#subdirectory=packages"
    environment.pip(
        "install", "--no-compile", f"{url}/consumer", f"{url}/client", *OLDER_NEIGHBOURS
    )
    shutil.rmtree(repository)
    environment.python("-c", "import pabal.client, pabal.consumer")

    environment.pip("uninstall", "--yes", "pabal-client")
    assert environment.python("-c", CONSUME, kafka, unique_name) == "hello\n"

    environment.pip("install", "--no-compile", ROOT / "packages/client")
    environment.pip("uninstall", "--yes", "pabal-consumer")
    environment.python("-c", "from pabal.client import Client")
