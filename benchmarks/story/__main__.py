"""Replays the story, then finds what one partition and one process carry, and what each part costs.

    python -m benchmarks.story [--quick] [--only replay ceiling parts]

In the story, calls hung for 15 minutes and Kafka put a consumer out after 5. Both are divided by
60 here, for "before" and for Pabal alike. Pabal's time limit stays at its default of 10 s, so its
sends too are stuck for longer than a consumer may go without polling.
"""

import asyncio

from benchmarks.rig import arguments, open_rig
from benchmarks.story import ceiling, parts, replay


def main():
    acts = {"replay": replay.run, "ceiling": ceiling.run, "parts": parts.run}
    options = arguments(__doc__, *acts)
    with open_rig(hang=replay.HANG) as rig:
        for name in options.only:
            asyncio.run(acts[name](rig, options.quick))


if __name__ == "__main__":
    main()
