from collections.abc import Sequence

from pabal.domain.events import Step
from pabal.log import Produce
from pabal.pipeline.wiring import Wiring


class Notices:
    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring

    async def __call__(self, steps: Sequence[Step]) -> list[Produce]:
        return []
