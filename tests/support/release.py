"""The last release, from this repository's history: its command and its manual."""

import subprocess
import sys
import tempfile
from pathlib import Path

RELEASE = "032614a"
ROOT = Path(__file__).parents[2]
INSTALLED = ROOT / ".cache" / f"release-{RELEASE}"


def install_release():
    """Installs it into an environment of its own, once. Returns the command that runs it."""
    command = INSTALLED / "bin" / "pabal"
    if not command.exists():
        with tempfile.TemporaryDirectory() as source:
            archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
            subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
            subprocess.run([sys.executable, "-m", "venv", "--clear", INSTALLED], check=True)
            pip = [INSTALLED / "bin" / "python", "-I", "-m", "pip", "install", "--quiet"]
            subprocess.run([*pip, "-c", "constraints.txt", "."], cwd=source, check=True)
    # The processes that it starts would not inherit -I.
    return ["env", "-u", "PYTHONPATH", INSTALLED / "bin" / "python", "-I", "-m", "pabal"]


def released_pages():
    """The text of each page of its manual, by path."""

    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=ROOT, encoding="utf-8")

    paths = git("ls-tree", "--name-only", RELEASE, "README.md", "docs/").split()
    return {path: git("show", f"{RELEASE}:{path}") for path in paths if path.endswith(".md")}
