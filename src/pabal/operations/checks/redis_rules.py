"""Evaluates the settings and health of one Redis primary. No I/O."""

from collections.abc import Mapping
from typing import Any

from pabal.operations.findings import Finding, fault, ok, warning
from pabal.operations.units import size

Info = Mapping[str, Any]

MINIMUM_SETTINGS = {
    "set-max-intset-entries": (511, 512, "a dedup marker takes about 8 times the memory"),
    "hash-max-listpack-value": (56, 64, "an idempotency key takes about twice the memory"),
}
"""For each setting: the least that will do, its default, and what happens below the least."""

_FILLING, _FULL = 0.75, 0.9
_WHERE_TO_SET = "in redis.conf or the service's parameter group"


def evaluate_primary(info: Info, config: Mapping[str, str]) -> list[Finding]:
    """Return findings from a primary's INFO and CONFIG. `config` lacks what it would not reveal."""
    return [
        _version(info),
        _role(info),
        _policy(info),
        _evictions(info),
        *(_encoding(name, config.get(name)) for name in MINIMUM_SETTINGS),
        _memory(info),
        _persistence(info),
    ]


def _version(info: Info) -> Finding:
    version = str(info.get("redis_version", 0))
    name = f"Valkey {info['valkey_version']}" if "valkey_version" in info else f"Redis {version}"
    if int(version.partition(".")[0]) >= 7:
        return ok("redis.version", name)
    return fault("redis.version", f"{name} cannot run Pabal's scripts", "Use Redis 7 or Valkey.")


def _role(info: Info) -> Finding:
    if info.get("role", "master") == "master":
        return ok("redis.role", "a primary")
    return fault("redis.role", "a replica", "Point redis.url at the primary's address.")


def _policy(info: Info) -> Finding:
    policy, fix = (
        info.get("maxmemory_policy"),
        f"Set maxmemory-policy to noeviction {_WHERE_TO_SET}.",
    )
    if policy == "noeviction":
        return ok("redis.policy", policy)
    if policy is None:
        return warning("redis.policy", "the server does not tell its eviction policy", fix)
    return fault(
        "redis.policy", f"{policy} drops dedup markers when full, so sends may repeat", fix
    )


def _evictions(info: Info) -> Finding:
    if not (evicted := info.get("evicted_keys")):
        return ok("redis.evictions", "none")
    return warning(
        "redis.evictions",
        f"{evicted:,} keys evicted since the server started, perhaps dedup markers too them",
        "Use noeviction and the memory that `pabal plan` gives. CONFIG RESETSTAT clears the count.",
    )


def _encoding(name: str, value: str | None) -> Finding:
    least, default, harm = MINIMUM_SETTINGS[name]
    fix = f"Keep {name} at its default of {default} or above, {_WHERE_TO_SET}."
    if value is None:
        detail = f"CONFIG does not tell {name}"
        return warning("redis.encoding", detail, f"{fix} `pabal plan` measures its effect.")
    if int(value) < least:
        return fault("redis.encoding", f"{name} is {value}, so {harm}", fix)
    return ok("redis.encoding", f"{name} is {value}")


def _memory(info: Info) -> Finding:
    used, limit = info.get("used_memory", 0), info.get("maxmemory")
    if not limit:
        detail = f"{size(used)} used, with no limit short of the system killing the server"
        return warning("redis.memory", detail, "Set maxmemory to what `pabal plan` gives.")
    detail = f"{size(used)} of {size(limit)} used"
    if used < _FILLING * limit:
        return ok("redis.memory", detail)
    return (warning if used < _FULL * limit else fault)(
        "redis.memory",
        f"{detail}; a full server refuses dedup markers and idempotency keys",
        "Raise maxmemory or add primaries. `pabal plan` gives the need.",
    )


def _persistence(info: Info) -> Finding:
    check = "redis.persistence"
    if "err" in (info.get("aof_last_write_status"), info.get("rdb_last_bgsave_status")):
        detail = "its last write to disk failed, after which it may refuse writes"
        return fault(check, detail, "Free or repair its disk. Its log has the cause.")
    if info.get("aof_enabled"):
        return ok(check, "an append-only file")
    if info.get("connected_slaves"):
        return ok(check, "a replica")
    detail = "no append-only file and no replica, so a restart forgets what was sent"
    return warning(check, detail, f"Set appendonly to yes {_WHERE_TO_SET}, or add a replica.")
