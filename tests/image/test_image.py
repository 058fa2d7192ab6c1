"""Builds `deploy/Dockerfile` with buildah, and runs the image as the manual does.

It needs root. Debian's Python, installed by debootstrap, takes the place of `python:3.11-slim`,
so no image registry is needed. The container has the host's network and process ids.
"""

import asyncio
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.site import fcm_token, open_site, push
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(900)

ROOT = Path(__file__).parents[2]
USER = 10001
# So that pip trusts what the host trusts, such as a company's package mirror.
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
RECORDING_PID = "sh", "-c", 'echo $$ > /var/lib/pabal/pid && exec "$@"', "sh"


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    """The command, on a storage of its own that holds the image `pabal`."""
    folder = tmp_path_factory.mktemp("image")
    buildah = [
        "buildah",
        "--storage-driver=vfs",
        f"--root={folder}/root",
        f"--runroot={folder}/run",
    ]
    packages = "--include=python-is-python3,python3-venv,python3-pip,ca-certificates"
    output_of("debootstrap", "--variant=minbase", packages, "bookworm", folder / "debian")
    base = output_of(*buildah, "from", "scratch")
    output_of(*buildah, "add", base, folder / "debian", "/")
    output_of(*buildah, "config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin", base)
    output_of(*buildah, "commit", "--rm", base, "localhost/base")
    output_of(
        *(*buildah, "build", "--isolation=chroot", "--pull-never", "--format=docker"),
        "--build-context=python:3.11-slim=container-image://localhost/base",
        f"--volume={CERTIFICATES}:{CERTIFICATES}:ro",
        *(f"--file={ROOT}/deploy/Dockerfile", "--tag=pabal", ROOT),
    )
    yield buildah
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def image(buildah):
    return json.loads(output_of(*buildah, "inspect", "--type=image", "pabal"))["Docker"]["config"]


def in_new_container(buildah, *options):
    """The start of a command line that runs a program in a container of the image."""
    container = output_of(*buildah, "from", "--pull-never", "pabal")
    return [*buildah, "run", "--isolation=chroot", *options, container, "--"]


async def stop(site):
    """Sends SIGTERM to the container's program. Buildah would turn it into SIGKILL."""
    os.kill(int((site.settings.data_dir / "pid").read_text()), signal.SIGTERM)
    return await site.exit_code()


def test_it_is_not_root_and_refuses_to_keep_data_in_the_container(buildah, image):
    inside = in_new_container(buildah)
    assert output_of(*inside, "id", "-u") == str(USER)
    output_of(*inside, "python", "-c", "import aws_msk_iam_sasl_signer")
    refused = subprocess.run([*inside, *image["Entrypoint"], *image["Cmd"]], capture_output=True)
    assert refused.returncode != 0
    assert b"data_dir" in refused.stderr


async def test_it_sends_and_a_new_container_has_the_history(buildah, image, tmp_path):
    async with open_site(tmp_path, start=False) as site:
        output_of("chown", "-R", f"{USER}:{USER}", tmp_path)
        address = site.url.removeprefix("http://")
        options = (
            f"--volume={tmp_path}:/etc/pabal:ro",
            f"--volume={tmp_path}/vendors:{tmp_path}/vendors:ro",
            f"--volume={site.settings.data_dir}:/var/lib/pabal",
            *("--env=PABAL_DATA_DIR=/var/lib/pabal", f"--env=PABAL_LISTEN={address}"),
        )
        check = [part.replace("127.0.0.1:8080", address) for part in image["Healthcheck"]["Test"]]
        check = [*in_new_container(buildah), *check[1:]]

        async def is_healthy():
            done = await asyncio.to_thread(subprocess.run, check, capture_output=True)
            return done.returncode == 0

        async def start():
            inside = in_new_container(buildah, *options)
            command = [*inside, *RECORDING_PID, *image["Entrypoint"], *image["Cmd"]]
            with site.log_file.open("ab") as log:
                site.process = subprocess.Popen(command, stdout=log, stderr=log)
            await until(is_healthy, timeout=90)

        assert not await is_healthy()
        await start()
        sent = await site.fate(push({"fcm": (token := fcm_token())}))
        assert len(site.received(token)) == 1
        assert "<title>" in (await site.http.get("/console/", follow_redirects=True)).text
        assert await stop(site) == 0
        await start()
        assert await site.timeline(sent["id"]) == sent
        assert await stop(site) == 0
