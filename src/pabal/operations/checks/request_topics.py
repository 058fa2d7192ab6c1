"""Checks that each caller's request topic has a key to send with, and is being read."""

from collections.abc import Sequence

from pabal.infra.sql.backend import StoreUnavailable
from pabal.ingest.overview import RequestTopic, request_topics
from pabal.log import LogUnavailable
from pabal.operations.findings import Finding, ok, some_of, warning
from pabal.settings import Settings

_CHECK = "kafka.requests"
_LATE_AFTER = 60


async def check_request_topics(settings: Settings) -> list[Finding]:
    try:
        return evaluate_request_topics(await request_topics(settings))
    except (LogUnavailable, StoreUnavailable) as error:
        fix = "Run the doctor again. Pabal's user must be allowed to describe its groups."
        return [warning(_CHECK, f"not checked: {error}", fix)]


def evaluate_request_topics(topics: Sequence[RequestTopic]) -> list[Finding]:
    """Return the findings on these topics, and none if there are no topics."""
    rules = [
        (
            [each.topic for each in topics if each.key is None],
            "no live key may send, so every record is refused",
            "Run `pabal keys create CALLER`, or delete the topic.",
        ),
        (
            [each.topic for each in topics if each.keys_differ],
            "the caller's keys have different limits, and only one key's apply",
            "`pabal ingest list` shows which. Revoke the others, or give them another name.",
        ),
        (
            [each.topic for each in topics if (each.oldest_age or 0) > _LATE_AFTER],
            "records have waited over a minute",
            "Check that a process has the role `ingest`, the caller's rate, and that none of its"
            " transactions hangs (kafka-transactions.sh find-hanging).",
        ),
    ]
    findings = [
        warning(_CHECK, f"{detail}: {some_of(names)}", fix) for names, detail, fix in rules if names
    ]
    return findings or ([ok(_CHECK, f"{len(topics)} with a key and no delay")] if topics else [])
