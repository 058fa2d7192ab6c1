"""What a process sees by itself."""

from collections.abc import Iterable

from msgspec import Struct

from pabal.settings.alerts import AlertSettings

REJECTIONS_IN_A_ROW = 50
"""So many are no longer put down to their recipients."""


class Count(Struct, frozen=True, array_like=True):
    """One round's calls or receipts. As a rule, less those that a recipient is to blame for."""

    at: float
    provider: str
    group: str
    """The lane of the calls, or the carrier of the receipts."""
    good: int
    bad: int
    refused: int = 0
    """Of the bad, those that refused our account."""
    code: str | None = None


class Stall(Struct, frozen=True, array_like=True):
    stage: str
    topic: str
    partition: int
    seconds: float
    """For how long it has had work and not moved."""


class OpenBreaker(Struct, frozen=True, array_like=True):
    provider: str
    lane: str
    channel: str


class ProcessReport(Struct, frozen=True, tag="report"):
    process: str
    at: float
    away: dict[str, str] = {}
    """The back ends that fail this process, each with the cause."""
    providers: list[str] = []
    stages: list[str] = []
    """Those of which it holds a partition."""
    stalls: list[Stall] = []
    held: list[tuple[str, int]] = []
    """Topics' partitions in which only a hold seems to keep anything waiting."""
    breakers: list[OpenBreaker] = []
    calls: list[Count] = []
    receipts: list[Count] = []
    rejections: list[Count] = []
    """Here the bad are the calls that `calls` leaves out: a recipient or a message is blamed."""
    refusals: list[Count] = []
    """By carrier or channel. The bad are calls or receipts of a vendor that refused nearly all."""


def lifetime(settings: AlertSettings) -> float:
    """Seconds of silence after which a process is taken for dead."""
    return max(4 * settings.interval, 5)


def latest(counts: Iterable[Count], enough: int, settings: AlertSettings) -> list[Count]:
    """The last two rounds, and as many before them as it takes to have `enough`. Newest first."""
    taken: list[Count] = []
    total = 0
    for count in sorted(counts, key=lambda count: -count.at):
        if total >= enough and count.at < taken[0].at - 1.5 * settings.interval:
            break
        taken.append(count)
        total += count.good + count.bad
    return taken
