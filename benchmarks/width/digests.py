"""The rows of digests. Each time includes the window of one second."""

from functools import partial

from benchmarks.rig import post, to_user
from benchmarks.width.work import Case

_LIKES = "{{ digest.count }} likes:{% for item in digest.items %} {{ item.name }}{% endfor %}"


def _request(to):
    return {"channel": "inbox", "lane": "bulk", "to": to, "template": "likes", "category": "likes"}


def _digests_of(size):
    async def prepare(platform, count):
        def recipient(n):
            return to_user(numbers[0] + (n - numbers[0]) // size) | {
                "variables": {"name": f"김{n}"}
            }

        platform.client.put_category("likes", digest={"window": 1})
        platform.client.put_template("likes", syntax="liquid", body=_LIKES)
        numbers = platform.numbers(count)
        platform.expect(count + -(-count // size), vendor=None)
        return partial(post, platform.site, numbers, recipient, _request)

    return prepare


CASES = [
    Case("Digests of 10 messages", _digests_of(10), 4000),
    Case("Digests of 1 message", _digests_of(1), 1000),
]
