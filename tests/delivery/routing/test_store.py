import asyncio

from pabal.domain.weights import Weights


async def test_of_simultaneous_first_changes_of_weights_one_wins(store):
    # Opens the pool's connections, so that the changes below overlap.
    await asyncio.gather(*(store.routes.set("alimtalk", None, "kim", 0) for _ in range(8)))
    for channel in ("sms", "email"):
        choices = [Weights({f"vendor-{n}": 1}) for n in range(8)]
        changes = [store.routes.set(channel, each, "kim", 0, version=0) for each in choices]
        assert sum(await asyncio.gather(*changes)) == 1
