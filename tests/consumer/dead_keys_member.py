"""A consumer process for which the keys named dead fail, until a file beside its journal exists.

Arguments: its name, the journal, and its librdkafka properties or embedded log's path as JSON.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

from pabal.consumer import Buffer, Fairness, ParallelConsumer, RetryAfter
from pabal.log.embedded import EmbeddedLog

name, path, source = sys.argv[1:]
journal = os.open(path, os.O_WRONLY | os.O_APPEND)
source = json.loads(source)


async def handle(record):
    if record.key.startswith(b"dead"):
        if not Path(f"{path}.recovered").exists():
            raise RetryAfter(0.05)
        await asyncio.sleep(0.002)
    os.write(journal, f"{json.dumps([name, 'end', int(record.value)])}\n".encode())


fairness = Fairness(lambda record: record.key[:4]) if "fair" in Path(path).name else None
group = EmbeddedLog(Path(source)).group("group") if isinstance(source, str) else source
options = {"buffer": Buffer(records=300), "fairness": fairness}
ParallelConsumer(group, [Path(path).name], handle, **options).run_sync()
