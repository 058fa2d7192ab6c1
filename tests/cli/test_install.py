"""Pabal as it is installed: from a wheel or a git URL, far from the checkout."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.support.services import free_port
from tests.support.waiting import until_sync

ROOT = Path(__file__).parents[2]


@contextmanager
def running(command, folder, ready, **environment):
    output = folder / "output"
    with (
        output.open("w") as file,
        subprocess.Popen(
            command, cwd=folder, stdout=file, stderr=file, env=os.environ | environment
        ) as process,
    ):
        try:
            until_sync(lambda: ready in output.read_text() or process.poll() is not None, 90)
            assert ready in output.read_text()
            yield output.read_text()
        finally:
            process.terminate()
    assert process.returncode == 0, output.read_text()


def lanes_that_sent(browser):
    totals = browser.get("v1/stats", params={"by": "lane"}).json()["totals"]
    return {figures["lane"] for figures in totals if figures["endings"].get("sent")}


def test_a_wheel_with_only_its_declared_dependencies_runs_demo_and_serve(tmp_path):
    def run(*command):
        subprocess.run(command, cwd=tmp_path, check=True)

    run(sys.executable, "-m", "build", "--wheel", "--outdir", "dist", ROOT)
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    [wheel] = tmp_path.glob("dist/*.whl")
    pip = sys.executable, "-m", "pip", "--python", tmp_path / "venv/bin/python"
    run(*pip, "install", "--quiet", "--no-compile", "-c", ROOT / "constraints.txt", wheel)
    pabal = tmp_path / "venv/bin/pabal"
    version = subprocess.run([pabal, "--version"], capture_output=True, text=True).stdout
    assert version == f"pabal {wheel.name.split('-')[1]}\n"

    with running([pabal, "demo"], tmp_path, "Ctrl-C", PABAL_LISTEN="127.0.0.1:0") as shown:
        fates = re.findall(r"(?m)^[0-9a-f]{32}  (\w+)", shown)
        assert fates == ["sent", "sent", "failed", "delivered", "delivered"]
        assert re.search(r"solapi: retry 1024 .*\n.* nhn: sent", shown)
        [curl] = re.findall(r"(?m)^curl .*", shown)
        answer = subprocess.run(curl, shell=True, capture_output=True, text=True).stdout
        assert re.fullmatch(r'\{"ids":\["[0-9a-f]{32}"\]\}', answer)
        [console] = re.findall(r"(?m)^http\S+/console/", shown)
        [key] = re.findall(r"Sign in with the key (\S+)", shown)
        with httpx.Client(base_url=console, timeout=60, trust_env=False) as browser:
            assert "js/main.js" in browser.get("").text
            assert browser.get("js/pages/overview/index.js").is_success
            assert browser.post("session", json={"key": key}).json()["name"] == "demo"
            until_sync(lambda: lanes_that_sent(browser) == {"realtime", "bulk", "ad"})

    run(pabal, "init")
    address = f"127.0.0.1:{free_port()}"
    with running([pabal, "serve"], tmp_path, '"serving"', PABAL_LISTEN=address):
        assert httpx.get(f"http://{address}/readyz", timeout=60).json()["status"] == "ok"
