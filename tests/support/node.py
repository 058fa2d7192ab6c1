"""Runs JavaScript under Node.js, with the packages of package-lock.json."""

import json
import os
import subprocess
from pathlib import Path

_ROOT = Path(__file__).parents[2]


def run_node(program, given):
    """Run a program that finds `given` in a constant of that name, and parse the JSON it prints."""
    _run([_ROOT / "scripts" / "install-node-tools"])
    variables = os.environ | {"NODE_PATH": str(_ROOT / ".cache" / "node" / "node_modules")}
    source = f"const given = {json.dumps(given)};\n{program}"
    return json.loads(_run(["node", "-"], input=source, env=variables))


def _run(command, **options):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
