from pabal.pipeline.wiring import Wiring


async def add_callbacks(wiring: Wiring) -> None:
    pass
