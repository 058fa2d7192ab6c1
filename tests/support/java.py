"""Java libraries for tests, resolved by Maven. As a program, it fetches those of `make test`."""

import fcntl
import hashlib
import os
import subprocess
from pathlib import Path

_CACHE = Path(__file__).parents[2] / ".cache" / "classpaths"
_GOAL = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:build-classpath"


def classpath(pom: Path) -> str:
    """The jars that `pom` depends on, as a value for `java -cp`.

    Blocks while Maven runs, once for each version of the pom. Processes take turns.
    """
    _CACHE.mkdir(parents=True, exist_ok=True)
    cached = _CACHE / hashlib.sha256(pom.read_bytes()).hexdigest()[:16]
    if not _is_usable(cached):
        # One lock for all poms: Maven's local repository is not safe for two writers.
        with (_CACHE / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not _is_usable(cached):
                _resolve(pom, cached)
    return cached.read_text()


def _is_usable(cached):
    return cached.exists() and all(
        Path(jar).is_file() for jar in cached.read_text().split(os.pathsep)
    )


def _resolve(pom, cached):
    draft = cached.with_suffix(".draft")
    command = ["mvn", "--batch-mode", "--quiet", "-f", pom, _GOAL, f"-Dmdep.outputFile={draft}"]
    maven = subprocess.run(command, capture_output=True, text=True, check=False)
    if maven.returncode:
        raise RuntimeError(f"Maven could not resolve {pom}:\n{maven.stdout}{maven.stderr}")
    draft.replace(cached)


if __name__ == "__main__":
    for each in sorted(Path(__file__).parents[1].rglob("*pom.xml")):
        if "infrastructure" not in each.parts:
            classpath(each)
