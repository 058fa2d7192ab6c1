"""The health report that each process posts for the alert leader."""

from collections.abc import Iterable

from msgspec import Struct, field

from pabal.domain.messages import Lane
from pabal.settings.alerts import AlertSettings

REJECTIONS_IN_A_ROW = 50
"""After this many rejections in a row, the vendor is suspected rather than the recipients."""


class Count(Struct, frozen=True, array_like=True):
    """A provider's successful and failed calls, or receipts, in one round.

    Failures that are the recipient's fault are left out, unless the report's field says otherwise.
    """

    at: float
    provider: str
    group: str
    """The lane of the calls, or the carrier of the receipts."""
    good: int
    bad: int
    refused: int = 0
    """How many of the `bad` calls were refusals of our account or credentials."""
    code: str | None = None


class Stall(Struct, frozen=True, array_like=True):
    """A partition that has work but whose offset is not advancing."""

    stage: str
    topic: str
    partition: int
    seconds: float
    """For how long it has had work and not moved."""


class OpenBreaker(Struct, frozen=True, array_like=True):
    provider: str
    lane: str
    channel: str


class CallerLoad(Struct, frozen=True, array_like=True):
    """One caller's traffic in one lane."""

    caller: str
    lane: Lane
    backlog: int = 0
    """Messages that wait to be resolved or sent."""
    oldest_age: float = 0.0
    latencies: list[int] = []
    """The last minute's accepted deliveries, counted by their bucket of time to the vendor."""
    partition: str | None = None
    """Where the backlog is. Two reports may name one partition for a while after it has moved."""


class ProcessReport(Struct, frozen=True, tag="report"):
    """What one process has seen of the back ends, its partitions and the vendors."""

    process: str
    at: float
    outages: dict[str, str] = field(default={}, name="away")
    """The back ends that this process cannot use, each with the error."""
    providers: list[str] = []
    stages: list[str] = []
    """The stages of which this process is assigned at least one partition."""
    stalls: list[Stall] = []
    held: list[tuple[str, int]] = []
    """The topics and partitions in which only an operator's hold seems to keep records waiting."""
    breakers: list[OpenBreaker] = []
    calls: list[Count] = []
    receipts: list[Count] = []
    rejections: list[Count] = []
    """Calls again, but `bad` counts those that the vendor blamed on the recipient or message."""
    refusals: list[Count] = []
    """For each carrier or channel on which a vendor refused nearly everything, how many it did."""
    callers: list[CallerLoad] = []
    messages_per_record: list[tuple[str, int, float]] = []
    """The topics and partitions in which shared records wait, each with their mean size."""
    reload_failures: list[str] = []
    """Why changed credentials are not in use."""


def lifetime(settings: AlertSettings) -> float:
    """Return the seconds without a report after which a process is presumed dead."""
    return max(4 * settings.interval, 5)


def live_reports(
    entries: Iterable[object], now: float, settings: AlertSettings
) -> list[ProcessReport]:
    """Return the newest report of each live process, among entries of the shared alert state."""
    reports = sorted((e for e in entries if isinstance(e, ProcessReport)), key=lambda e: e.at)
    return list({r.process: r for r in reports if now - r.at < lifetime(settings)}.values())


def latest(counts: Iterable[Count], enough: int, settings: AlertSettings) -> list[Count]:
    """Return the last two rounds' counts, and older ones until they total `enough`.

    Newest first.
    """
    taken: list[Count] = []
    total = 0
    for count in sorted(counts, key=lambda count: -count.at):
        if total >= enough and count.at < taken[0].at - 1.5 * settings.interval:
            break
        taken.append(count)
        total += count.good + count.bad
    return taken
