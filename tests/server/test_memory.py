import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
HOLES = """
import asyncio, os
from pabal.server import memory
from tests.chaos.usage import usage_of
from tests.support.waiting import until

def in_use():
    return usage_of(os.getpid())["Memory, MiB"]

async def main():
    memory._TRIM_INTERVAL = 0.01
    blocks = [b"x" * 60_000 for _ in range(2000)]
    blocks = blocks[::-100]  # These keep the heap from shrinking by itself.
    peak = in_use()
    assert peak > 110
    async with memory.managing_memory():
        await until(lambda: in_use() < peak - 100)

asyncio.run(main())
"""


def test_memory_that_was_freed_in_the_middle_of_the_heap_goes_back_to_the_system():
    subprocess.run([sys.executable, "-c", HOLES], check=True, cwd=ROOT)
