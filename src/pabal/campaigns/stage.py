from pabal.pipeline.wiring import Wiring


async def add_campaigns(wiring: Wiring) -> None:
    pass
