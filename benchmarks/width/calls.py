"""Single calls: the client's, and all that each page of the console asks for."""

import asyncio
from functools import partial

from benchmarks.rig import to_user
from benchmarks.width.platform import TEMPLATE


def every_call(platform):
    client, http, message = platform.client, platform.site.http, platform.message_id

    async def get(*paths):
        for answer in await asyncio.gather(*map(http.get, paths)):
            answer.raise_for_status()

    def page(*paths):
        return partial(get, *(f"/console/v1/{path}" for path in paths))

    def call(method, *given, **options):
        return partial(asyncio.to_thread, method, *given, **options)

    stats = "stats?by=lane", "stats?by=channel,provider,carrier"
    return {
        "`Client.get`": call(client.get, message),
        "`Client.search`, by user": call(lambda: next(client.search(user="user-0"))),
        "`Client.put_user`": call(client.put_user, "user-1", email="one@example.com"),
        "`Client.get_user`": call(client.get_user, "user-0"),
        "`Client.delete_user`": call(client.delete_user, "nobody"),
        "`Client.register_device`": call(client.register_device, "another", fcm="token-1"),
        "`Client.devices`": call(client.devices, "user-0"),
        "`Client.put_consent`": call(client.put_consent, to_user(0), "sms", ads=True),
        "`Client.consents`": call(client.consents, to_user(0)),
        "`Client.put_template`": call(client.put_template, "arrival", **TEMPLATE),
        "`Client.preview_template`": call(
            client.preview_template, "arrival", {"name": "민수", "shop": "가게"}
        ),
        "Console: its first file": partial(get, "/console/"),
        "Console: overview": page("lanes", "alerts", "holds", "routes", *stats),
        "Console: latest messages": page("messages"),
        "Console: failed messages": page("messages?status=failed"),
        "Console: a message": page(f"messages/{message}"),
        "Console: campaigns": page("campaigns"),
        "Console: holds": page("holds"),
        "Console: dead letters": page("dead-letters", "dead-letters/jobs"),
        "Console: audit": page("audit"),
        "`/metrics`": partial(get, "/metrics"),
        "`/readyz`": partial(get, "/readyz"),
        "`/openapi.json`": partial(get, "/openapi.json"),
    }
