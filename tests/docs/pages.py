"""Takes examples from the manual's pages, and runs them against a site."""

import asyncio
import os
import re
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, language):
    text = (DOCS / page).read_text(encoding="utf-8")
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE))


async def run(site, *command, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables |= {"PATH": path, "ADMIN_KEY": site.key, "PABAL_URL": site.url}
    options = {"cwd": site.folder, "env": os.environ | variables, "encoding": "utf-8"}
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def texts_to(site, number):
    return [(text.payload["type"], text.payload["text"]) for text in site.received(number)]
