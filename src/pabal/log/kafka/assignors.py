"""Chooses how a group shares out its partitions, unless the user's properties say.

Under an eager assignor every member gives up every partition at each rebalance, and so drains or
cancels all of its handlers. Under a cooperative one, partitions that stay keep running. The two
cannot be mixed in one group, and Pabal 0.1.1 was eager. So a member prefers cooperative, and
changes to the other kind if the running group refuses it.
"""

from pabal.log.kafka.client_log import logger
from pabal.log.kafka.properties import LIBRDKAFKA, Properties

_STRATEGY = "partition.assignment.strategy"
_COOPERATIVE, _EAGER = "cooperative-sticky", "range,roundrobin"


class AssignorChoice:
    """The assignor that one member uses."""

    def __init__(self, properties: Properties) -> None:
        self._is_classic = properties.get("group.protocol") != "consumer"
        self._is_ours = self._is_classic and _STRATEGY not in properties
        # Before 2.10, a commit during a cooperative rebalance can cost a member all its partitions.
        self._strategy = properties.get(
            _STRATEGY, _COOPERATIVE if LIBRDKAFKA >= (2, 10) else _EAGER
        )

    @property
    def properties(self) -> Properties:
        return {_STRATEGY: self._strategy} if self._is_ours else {}

    @property
    def is_incremental(self) -> bool:
        """Whether the client wants `incremental_assign` in place of `assign`."""
        return not self._is_classic or _COOPERATIVE in self._strategy

    def change(self) -> bool:
        """Choose the other kind, since the group refused this one. False if the user chose it."""
        if not self._is_ours:
            return False
        self._strategy = _EAGER if self._strategy == _COOPERATIVE else _COOPERATIVE
        if self._strategy == _EAGER:
            logger.warning(
                "The group's other members use an eager assignor, so this one will too, and each"
                " rebalance will drain all partitions. To change that, stop all members at once"
            )
        return True
