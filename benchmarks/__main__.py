import asyncio

from benchmarks import marks, push
from tests.support.services import redis_server

push.main()
with redis_server(settings={"appendonly": "no"}) as redis:
    print("\nGrowth of Redis's used_memory, over a million")
    for label, size in asyncio.run(marks.measure(redis.url)):
        print(f"{label:48}{size:6.1f} B")
