"""Fills history in SQL, far quicker than its writer could.

Half of the messages are spread over 29 days. The rest are today's, so that the writer meets
large indexes, and begin with one campaign of a fifth of all. One in 499 has failed, and every
recipient has 20. The rollups are alike at every size, since they do not grow with traffic.
"""

from dataclasses import dataclass

import psycopg

from pabal.history.retention import PERIOD
from pabal.history.stats import STEPS
from pabal.infra.sql.columns import label_digest, recipient_digest
from pabal.users.store import UserProfile
from tests.support.store import Store

CAMPAIGN = "lunch"
KNOWN = 100
"""So many recipients and references have true digests, and can be searched for."""

_DAYS = 29
_NUMBERED = """
    FROM generate_series(0::bigint, {size} - 1) AS n,
    LATERAL (SELECT CASE
        WHEN n < {half} THEN {first_ms} + n * {past_ms} / {half}
        WHEN n < {campaign_end} THEN {today_ms}
        ELSE {today_ms} + 1000 + (n - {campaign_end}) * {today_span} / ({size} - {campaign_end})
    END AS ms) AS timed,
    LATERAL (SELECT
        encode(substr(int8send(ms), 3) || int8send(n) || '\\x0000', 'hex')::uuid AS id,
        CASE WHEN mod(n, 499) = 0 THEN 'failed' ELSE 'sent' END AS status,
        CASE WHEN n >= {half} AND n < {campaign_end} THEN '{campaign}' END AS campaign,
        mod(n, {size} / 20) AS person,
        mod(n, 10) AS caller
    ) AS message
"""
_CALLER = "('{callers}'::bigint[])[caller + 1]"
_STATEMENTS = f"""
    INSERT INTO messages SELECT id, 'caller-' || caller, 'default', 'sms', 'bulk',
        CASE WHEN mod(person, 2) = 0 THEN 'user' ELSE 'phone' END, 'to-' || person,
        ms / 1000 + 600, 'order-' || n, NULL, NULL, NULL, campaign, NULL,
        coalesce(('{{recipients}}'::bigint[])[person + 1], hashint8extended(person, 0)),
        coalesce(('{{references}}'::bigint[])[n + 1], hashint8extended(n, 1)),
        {_CALLER}, false {_NUMBERED};
    INSERT INTO statuses SELECT id, status, {_CALLER} {_NUMBERED};
    INSERT INTO steps SELECT id, n + 1, ms / 1000 + 1, status, true, NULL, 'solapi', '…1234', 1,
        'sent', '2000', 'M4V' || n, 100, 'sms', false, 'kt', 'bulk', 'caller-' || caller, campaign,
        1000 {_NUMBERED};
    INSERT INTO campaign_counts
        VALUES ({{campaign_digest}}, {{today_ms}} / 1000, 'sent', {{size}} / 5);
    INSERT INTO sends SELECT second, 'bulk', 1, NULL, NULL, {{each_second}},
        to_json(array_fill(500000, ARRAY[{{each_second}}]))
        FROM generate_series({{today_ms}} / 1000, {{now}}) AS second;
    INSERT INTO rollups SELECT step, ({{now}} / step - ago) * step, lane, 'sms', provider, '',
        'waited', bin, 10
        FROM unnest(ARRAY{list(STEPS)}) AS step, generate_series(0, 200) AS ago,
        unnest(ARRAY['realtime', 'bulk', 'ad']) AS lane, unnest(ARRAY['solapi', 'nhn']) AS provider,
        generate_series(10, 39) AS bin
"""
_INDEXES = """
    SELECT indexname, replace(indexdef, ' ON ONLY ', ' ON ') FROM pg_indexes
    WHERE tablename IN ('messages', 'statuses') AND indexname NOT LIKE '%pkey'
"""


@dataclass(frozen=True)
class Filling:
    size: int
    now: float

    def message_id(self, n: int) -> str:
        """As the SQL makes it."""
        at = self._numbers()
        if n < at["half"]:
            ms = at["first_ms"] + n * at["past_ms"] // at["half"]
        elif n < at["campaign_end"]:
            ms = at["today_ms"]
        else:
            share = (n - at["campaign_end"]) * at["today_span"] // (self.size - at["campaign_end"])
            ms = at["today_ms"] + 1000 + share
        return f"{ms:012x}{n:016x}0000"

    async def fill(self, store: Store, url: str) -> None:
        await store.migrate()
        await store.users.put("default", "to-2", UserProfile(phone="to-1"))
        for days_ago in range(_DAYS + 1):
            await store.history.make_periods(self.now - days_ago * PERIOD)
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("SET maintenance_work_mem = '512MB'")
            indexes = connection.execute(_INDEXES).fetchall()
            for name, _ in indexes:
                connection.execute(f"DROP INDEX {name}")
            connection.execute(_STATEMENTS.format(**self._numbers(), **_labels()))
            for _, definition in indexes:
                connection.execute(definition)
            connection.execute("VACUUM ANALYZE")
            connection.execute("CHECKPOINT")

    def _numbers(self) -> dict[str, int]:
        now = int(self.now)
        today = now // PERIOD * PERIOD
        return {
            "size": self.size,
            "half": self.size // 2,
            "campaign_end": self.size * 7 // 10,
            "now": now,
            "first_ms": (today - _DAYS * PERIOD) * 1000,
            "past_ms": _DAYS * PERIOD * 1000,
            "today_ms": today * 1000,
            "today_span": (now - today) * 1000,
            "each_second": self.size // 2 // (now - today + 1) + 1,
        }


def _labels() -> dict[str, object]:
    digests = {
        "callers": [label_digest(f"caller-{n}") for n in range(10)],
        "references": [label_digest(f"order-{n}") for n in range(KNOWN)],
        "recipients": [recipient_digest(("user", "phone")[n % 2], f"to-{n}") for n in range(KNOWN)],
    }
    arrays = {name: ",".join(map(str, values)).join("{}") for name, values in digests.items()}
    return {**arrays, "campaign": CAMPAIGN, "campaign_digest": label_digest(CAMPAIGN)}
