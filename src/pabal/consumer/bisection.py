"""Decides when a failed batch is split in two, to find a poison record. No I/O and no clock.

A batch fails as a whole either because of one of its records or because something that the handler
needs is unavailable. Splitting finds the record, but in an outage it would only break the backlog
into tiny batches. So a batch is split only if the handler is known to work: another batch of the
topic has started and succeeded since this one last failed.

That alone would never split anything if every batch held a poison record, or if there were no other
batch. So one batch at a time, the probe, is split without such evidence. The probe waits when an
outage is the likelier cause: after a connection error, or after an earlier probe has failed down to
a single record with no success since.
"""

import math
import socket
from collections.abc import Sequence

from pabal.consumer.tracked_record import TrackedRecord

_CONNECTION_ERRORS_BEFORE_PROBING = 8  # about a minute, with the default back-off
_LONGEST_CHAIN = 10


class Bisection:
    """The outcomes of one topic's batches."""

    def __init__(self) -> None:
        self._worked_at = -math.inf  # the latest start of a batch that succeeded
        self._probe: TrackedRecord | None = None  # the probe is whichever batch has this record
        self._attempts_before_probing = 0

    def ended(self, batch: Sequence[TrackedRecord], started: float, *, has_succeeded: bool) -> None:
        """Note the end of any attempt. It has succeeded if any of its records has."""
        probe = self._probe
        if has_succeeded:
            self._worked_at = max(self._worked_at, started)
            self._probe, self._attempts_before_probing = None, 0
        elif probe is not None and (probe.assignment.lost or probe in batch):
            self._probe = None
            if len(batch) == 1:
                self._attempts_before_probing = 2 * probe.attempt

    def should_split(
        self, batch: Sequence[TrackedRecord], error: BaseException, now: float
    ) -> bool:
        """After `ended`, say whether records that have failed together are retried apart."""
        failed_before = min(getattr(record, "failed_at", now) for record in batch)
        for record in batch:
            record.failed_at = now
        wait = self._attempts_before_probing
        if _is_connection_error(error):
            wait = max(wait, _CONNECTION_ERRORS_BEFORE_PROBING)
        if self._probe is None and batch[0].attempt > wait:
            self._probe = batch[0]
            return True
        return self._worked_at > failed_before


def _is_connection_error(error: BaseException | None) -> bool:
    for _ in range(_LONGEST_CHAIN):
        if error is None or isinstance(error, ConnectionError | socket.gaierror):
            return error is not None
        error = error.__cause__ or error.__context__
    return False
