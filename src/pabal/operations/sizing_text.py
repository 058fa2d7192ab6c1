"""Formats a capacity plan for people to read."""

from dataclasses import replace
from textwrap import fill

from pabal.operations import sizing
from pabal.operations.sizing import CapacityPlan
from pabal.operations.units import size, span


def describe(plan: CapacityPlan) -> str:
    """Return the plan as a table, followed by its assumptions."""
    lines = [f"For {plan.load.rate:,.10g} messages a second:", ""]
    lines += [f"  {name:18}{value:>10}  {remark}".rstrip() for name, value, remark in _rows(plan)]
    lines += ["", "Assuming:"]
    lines += [
        fill(a, 98, initial_indent="  - ", subsequent_indent="    ") for a in assumptions(plan)
    ]
    return "\n".join(lines)


def _rows(plan: CapacityPlan) -> list[tuple[str, str, str]]:
    load, redis, costs = plan.load, plan.redis, plan.costs
    synchronous = f"one synchronous send a partition would need {plan.synchronous_partitions:,}"
    keys = (
        f"{redis.caller_keys:,} of callers, {redis.client_keys:,} of the client and"
        f" {redis.expired_keys:,} expired, at {costs.key:.0f} B"
    )
    kafka = f"{sizing.REPLICAS} replicas for {span(load.retention)}, over all brokers"
    return [
        ("partitions", f"{plan.partitions:,}", f"a topic; {synchronous}"),
        ("send processes", f"{plan.send_processes:,}", "a core each"),
        ("other processes", f"{plan.other_processes:,}", "for the API and the other stages"),
        ("concurrency", f"{plan.concurrency:,}", f"a process; {plan.in_flight:,} in flight in all"),
        ("Redis", size(redis.total_bytes), f"set maxmemory to {size(redis.maxmemory)} or more"),
        ("  dedup markers", size(redis.mark_bytes), f"{redis.marks:,} at {costs.mark:.1f} B"),
        ("  keys", size(redis.key_bytes), keys),
        ("Kafka disk", size(plan.kafka_bytes), kafka),
        ("PostgreSQL disk", size(plan.database_bytes), f"{load.history_days} days of history"),
    ]


def assumptions(plan: CapacityPlan) -> list[str]:
    """Return the plan's assumptions as sentences, each naming any option that changes it."""
    load = plan.load
    all_keyed = replace(load, keyed=1)
    most = sizing.plan_for(all_keyed, sizing.usual_costs(all_keyed)).redis.total_bytes
    return [
        f"The rate holds for {load.hours_a_day:g} hours a day (--hours-a-day), with"
        f" {load.batch:g} to a request (--batch), and each message goes to {load.devices:g} of a"
        " user's devices (--devices). Retries, receipts and callbacks come on top.",
        f"A vendor answers in {load.latency:g} s (--latency), and may get {sizing.SLOWDOWN} times"
        " slower before sends queue.",
        f"The lane is {load.lane} (--lane), so a request's messages share log records, and"
        f" {load.own_text:.0%} have a text of their own (--own-text)."
        if load.shares_records
        else f"The lane is {load.lane} (--lane), and each message has its own log records. Only"
        " those of one bulk or ad request share them.",
        f"A message takes {sizing.cpu_seconds(load) * 1e6:.0f} µs of CPU, of which"
        f" {load.devices * sizing.SEND_CPU * 1e6:.0f} µs to send. Processes are at most"
        f" {sizing.BUSY_SHARE:.0%} busy. Add one of each to survive a loss.",
        f"Each delivery has a dedup marker, as has each message to a user, which"
        f" {load.to_users:.0%} are (--to-users). It lives for the TTL of {span(load.ttl)} (--ttl)"
        f" plus {span(sizing.MARK_MARGIN)}.",
        f"{load.keyed:.0%} of requests have a caller's 24-hour key (--keyed), and the rest the"
        f" client's, of {span(load.client_key_life)}."
        + (f" If all had a caller's, Redis would hold {size(most)}." if load.keyed < 1 else ""),
        f"{load.from_topics:.0%} of requests come from callers' Kafka topics (--from-topics). Each"
        f" leaves two more markers, for {span(load.retention)}.",
        "Redis's costs were measured just now, from used_memory. Totals are over all primaries."
        if plan.costs.measured
        else "Redis's costs are those usual for Redis 7.0; --redis URL measures your own.",
        f"With {load.content_bytes:,} B of content (--content-bytes), a message takes"
        f" {size(sizing.kafka_bytes(load))} in each Kafka replica, uncompressed, and"
        f" {size(sizing.database_bytes(load))} in PostgreSQL.",
    ]
