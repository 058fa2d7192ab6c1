"""What can go wrong. Each module here lists its kinds of `Fault` in `FAULTS`."""

import importlib
import pkgutil


class Fault:
    """One strike. The runner calls `begin`, holds, calls `clear`, and waits for recovery.

    It holds for `lasts` seconds, and longer until every one of `alerts` has opened. Traffic flows
    throughout on the same event loop, so put what blocks in `asyncio.to_thread`. Draw every choice
    from `self.rig.random`, and note in `self.rig.excuses` whatever may cause a repeat.
    """

    name: str
    lasts = 5.0
    takes = 15.0
    """About how long it is from `begin` to recovery. The schedule fills a seed by this."""
    brokers = 1
    """The fewest that it needs."""
    redis = None
    """The arguments of `redis_server` that it needs, such as {"cluster": True}; None for any."""
    relayed_database = False
    """Whether it needs `rig.database_relay`."""
    alerts = ()
    """Subjects that must open, and then close."""
    may_alert = ()
    """Patterns of other subjects that it can rightly open, such as "lane:*". They must close."""
    demanded_wait = 0.0
    """Seconds after `clear` for which a vendor may have told Pabal to stay away."""
    backlog_lasts = 0.0
    """Seconds after `clear` for which a vendor's quota goes to what has piled up."""
    repeats = True
    """If False, nothing may be sent twice, not even after a call that Pabal itself broke off."""
    rebalances = True
    """If False, one breaks the guarantee of no stall, as does a pause in what it `spares`."""
    clock_error = 0.0
    """Seconds by which a process's clock is wrong meanwhile, and a send may be stale."""

    def __init__(self, rig):
        self.rig = rig

    async def begin(self):
        raise NotImplementedError

    async def clear(self):
        """Returns once the cause is gone, which starts the clock on recovery.

        It is called even if `begin` failed, since Kafka and PostgreSQL serve the next seed too.
        """

    async def check(self):
        """Once Pabal has caught up: raises if the fault has left harm that no message shows."""

    def judge(self, arrivals):
        """With the verdict: raises `GuaranteeBroken` for a promise that only this fault tests."""

    def spares(self, message):
        """Whether this `Submitted`, accepted during the fault, must go out without delay."""
        return False

    def withholds(self, message):
        """Whether this one, accepted during the fault, must wait for its end."""
        return False

    def reorders(self, message):
        """Whether this one, accepted around the fault, is outside the promise of order."""
        return False


def catalogue():
    """Every kind of fault, by name."""
    modules = [
        importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)
    ]
    return {fault.name: fault for module in modules for fault in module.FAULTS}
