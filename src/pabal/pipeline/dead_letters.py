from pabal.pipeline.wiring import Wiring


async def add_dead_letters(wiring: Wiring) -> None:
    pass
