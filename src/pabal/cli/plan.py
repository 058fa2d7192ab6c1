"""`pabal plan`: estimates the capacity that a given load needs."""

import json
import os
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from pabal.framework.cli.failures import fail
from pabal.framework.cli.options import ConfigOption, JsonOption

if TYPE_CHECKING:
    from pabal.operations.sizing import Costs, Load


def plan(
    rate: Annotated[float, typer.Option(help="Messages a second, at the peak.")],
    lane: Annotated[str, typer.Option(help="realtime, bulk or ad.")] = "realtime",
    latency: Annotated[float, typer.Option(help="Seconds that a vendor takes to answer.")] = 0.1,
    ttl: Annotated[
        float | None, typer.Option(show_default="lanes.LANE.ttl", help="Seconds a message.")
    ] = None,
    devices: Annotated[float, typer.Option(help="Deliveries a message, on average.")] = 1,
    to_users: Annotated[
        float, typer.Option(help="Share of messages to a user, not an address: 0 to 1.")
    ] = 1,
    batch: Annotated[float, typer.Option(help="Messages a request, on average.")] = 1,
    own_text: Annotated[
        float, typer.Option(help="Share of a request's messages with their own text: 0 to 1.")
    ] = 1,
    keyed: Annotated[
        float, typer.Option(help="Share of requests with a caller's own 24-hour key: 0 to 1.")
    ] = 0,
    from_topics: Annotated[
        float, typer.Option(help="Share of requests from callers' Kafka topics: 0 to 1.")
    ] = 0,
    hours_a_day: Annotated[float, typer.Option(help="Hours a day at this rate.")] = 24,
    content_bytes: Annotated[int, typer.Option(help="Of title, body and data, as JSON.")] = 200,
    redis: Annotated[
        str | None,
        typer.Option(metavar="URL", show_default="redis.url", help="Measure on this Redis."),
    ] = None,
    measure: Annotated[bool, typer.Option(help="Measure on Redis, if there is one.")] = True,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Size an installation: partitions, processes, Redis and disk."""
    from pabal.domain.messages import LANES
    from pabal.operations import sizing
    from pabal.operations.sizing_text import assumptions, describe
    from pabal.settings.environment import REQUIRE_DATA_DIR
    from pabal.settings.loading import load_settings

    if lane not in LANES:
        fail(f"--lane: must be one of {', '.join(LANES)}")
    # A plan keeps nothing, so it needs no folder.
    settings = load_settings(config, {**os.environ, REQUIRE_DATA_DIR: ""})
    try:
        load = sizing.Load(
            rate=rate,
            latency=latency,
            ttl=settings.lanes[lane].ttl if ttl is None else ttl,
            devices=devices,
            to_users=to_users,
            batch=batch,
            lane=lane,
            own_text=own_text,
            keyed=keyed,
            from_topics=from_topics,
            hours_a_day=hours_a_day,
            content_bytes=content_bytes,
            retention=max(settings.topics.retention, ttl or 0),
            history_days=settings.history.days,
        )
    except sizing.OutOfRange as error:
        fail(f"--{error.field.replace('_', '-')}: {error}")
    url = redis or (settings.redis and settings.redis.url)
    costs = _measured(url, load) if url and measure else sizing.usual_costs(load)
    result = sizing.plan_for(load, costs)
    if as_json:
        typer.echo(json.dumps(asdict(result) | {"assumptions": assumptions(result)}))
    else:
        typer.echo(describe(result))


def _measured(url: str, load: "Load") -> "Costs":
    import asyncio

    from pabal.infra.state.interface import StateUnavailable
    from pabal.operations.redis_memory import measure_costs

    try:
        return asyncio.run(measure_costs(url, load))
    except (StateUnavailable, ValueError) as error:
        fail(f"cannot measure: {error}\nWith --no-measure the plan takes the usual costs.")
