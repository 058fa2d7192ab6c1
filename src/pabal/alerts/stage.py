from pabal.pipeline.wiring import Wiring


async def add_alerts(wiring: Wiring) -> None:
    pass
