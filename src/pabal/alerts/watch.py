from pabal.pipeline.wiring import Wiring


async def watch_process(wiring: Wiring) -> None:
    pass
