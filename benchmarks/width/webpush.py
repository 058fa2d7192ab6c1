"""Web Push. The simulator decrypts every push, so it bounds the rate; read the CPU columns."""

from functools import partial

from benchmarks.rig import post, pushes
from benchmarks.width.work import Case
from pabal.simulator.webpush import SimulatedBrowser

_LARGEST = "가" * 1250


def _to_browsers(request):
    async def prepare(platform, count):
        [host] = platform.simulators.providers("web")["web"]["allowed_hosts"]
        numbers = platform.numbers(count)
        made = {n: SimulatedBrowser().subscription(f"https://{host}") for n in numbers}
        platform.expect(count, "webpush")
        return partial(post, platform.site, numbers, lambda n: {"webpush": made[n]}, request)

    return prepare


CASES = [
    Case("Web Push to subscriptions", _to_browsers(pushes), 1500),
    Case("Web Push of 3,800 bytes", _to_browsers(lambda to: pushes(to) | {"body": _LARGEST}), 1000),
]
