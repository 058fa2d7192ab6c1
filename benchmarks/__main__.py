"""`make bench`: every benchmark in turn, then a table of the targets, and the chart.

Each can also be run alone, as `python -m benchmarks.NAME`.
"""

import subprocess
import sys
from pathlib import Path

from benchmarks import chart, results
from benchmarks.rig import arguments, progress

WITH_TARGETS = (
    "consumer",
    "consumer.isolation",
    "push",
    "delivery",
    "intake",
    "posts",
    "lanes",
    "callers",
    "growth",
    "history",
    "inbox",
    "audience",
    "story",
)
OTHERS = "history_writes", "ingest", "width", "campaign", "marks"
CHART = Path(__file__).parents[1] / "docs" / "images" / "speed.svg"


def main():
    options = arguments(__doc__, *WITH_TARGETS, *OTHERS)
    # One failure does not stop the rest, since a whole run takes so long.
    if failed := [name for name in options.only if not _succeeds(name, options.quick)]:
        sys.exit(f"Failed: {', '.join(failed)}")
    judged = [name for name in options.only if name in WITH_TARGETS]
    results.publish("targets", [r for name in judged for r in results.published(f"{name}-targets")])
    if not options.quick and {"consumer", "push"} <= set(options.only):
        CHART.write_text(chart.draw(results.published("consumer"), results.published("push")))


def _succeeds(name, quick):
    progress(f"benchmarks.{name}")
    command = [sys.executable, "-m", f"benchmarks.{name}", *["--quick"] * quick]
    return subprocess.run(command, check=False).returncode == 0


if __name__ == "__main__":
    main()
