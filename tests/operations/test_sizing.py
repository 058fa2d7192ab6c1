import json
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pabal.operations import sizing
from pabal.operations.sizing import DAY, SHARDS, Costs, Load, OutOfRange, plan_for, usual_costs
from tests.support.services import free_port
from tests.support.site import PABAL

COSTS = Costs(mark=10, key=100, measured=False)
loads = st.builds(
    Load,
    rate=st.floats(0.001, 1e6),
    latency=st.floats(0.001, 120),
    ttl=st.floats(1, 7 * DAY),
    devices=st.floats(1, 100),
    batch=st.floats(1, 1000),
    lane=st.sampled_from(["realtime", "bulk"]),
    own_text=st.floats(0, 1),
    keyed=st.floats(0, 1),
    hours_a_day=st.floats(0.001, 24),
)


def run_plan(folder, *arguments):
    environment = {"PABAL_REQUIRE_DATA_DIR": "1"}
    command = [*PABAL, "plan", *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_a_few_partitions_do_the_work_of_hundreds_of_synchronous_ones():
    plan = plan_for(Load(rate=3600, latency=0.1, devices=2), COSTS)
    assert (plan.partitions, plan.synchronous_partitions) == (3, 720)
    assert (plan.send_processes, plan.concurrency) == (1, 1440)


@pytest.mark.parametrize(
    ("shape", "measured"),
    [
        ({"lane": "bulk", "batch": 1000, "own_text": 0}, 222),
        ({"lane": "bulk", "batch": 1000, "own_text": 0, "to_users": 0}, 207),
        ({"lane": "bulk", "batch": 1000, "own_text": 0, "devices": 3}, 627),
        ({"lane": "bulk", "batch": 1000}, 621),
        ({"lane": "bulk", "batch": 20, "own_text": 0}, 299),
        ({"lane": "bulk", "batch": 5, "own_text": 0}, 679),
        ({"batch": 1000, "own_text": 0}, 1083),
        ({}, 1584),
        ({"devices": 3}, 2948),
    ],
)
def test_kafka_bytes_are_near_those_that_the_benchmark_measured(shape, measured):
    assert sizing.kafka_bytes(Load(1, **shape)) == pytest.approx(measured, rel=0.12)


def test_cpu_is_that_of_the_benchmark_s_rows_plus_a_share_of_the_request():
    rows = [(0, 0, sizing.TOKEN_CPU), (1, 0, sizing.USER_CPU), (0, 1, sizing.OWN_TEXT_CPU)]
    for to_users, own_text, cpu in rows:
        load = Load(1, lane="bulk", batch=500, to_users=to_users, own_text=own_text)
        assert sizing.cpu_seconds(load) == pytest.approx(cpu + sizing.REQUEST_CPU / 500)


def test_only_a_large_request_is_cheap_in_history_whatever_its_lane():
    assert sizing.database_bytes(Load(1, batch=1000)) <= 100
    assert sizing.database_bytes(Load(1, lane="bulk", batch=15)) > 900


def test_marks_outlive_the_ttl_by_five_minutes_and_a_bucket():
    redis = plan_for(Load(rate=1000, ttl=600, devices=2, to_users=0), COSTS).redis
    assert redis.marks == (1000 * 900 + 256) * 2
    assert redis.mark_bytes == redis.marks * 10


def test_looking_up_a_user_takes_a_mark_too():
    assert Load(rate=1000, devices=2).marks == (1000 * 900 + 256) * 3


def test_only_the_busy_hours_count():
    load = Load(rate=1, hours_a_day=2)
    stretches = [60, 3 * 3600, DAY, DAY + 60, 7 * DAY]
    assert [load.messages_within(each) for each in stretches] == [60, 7200, 7200, 7260, 50_400]


def test_keys_are_counted_by_request_and_by_their_own_lifetimes():
    redis = plan_for(Load(rate=1000, batch=10, keyed=0.25, hours_a_day=10), COSTS).redis
    assert (redis.caller_keys, redis.client_keys) == (900_000, 15_750)
    assert redis.expired_keys == pytest.approx(915_750 / 4, abs=1)


def test_a_key_costs_most_in_empty_shards_and_more_again_in_very_full_ones():
    few, many, very_many = (
        usual_costs(Load(rate=SHARDS * fill / DAY, keyed=1)).key for fill in (0.01, 100, 1000)
    )
    assert few > very_many > 1.5 * many


@given(loads)
def test_every_plan_can_carry_its_load(load):
    plan = plan_for(load, usual_costs(load))
    assert plan.partitions >= plan.send_processes >= 1
    assert plan.concurrency * plan.send_processes >= load.rate * load.devices * load.latency
    assert plan.redis.maxmemory > plan.redis.total_bytes > 0


@given(loads)
def test_more_traffic_never_needs_less(load):
    less, more = (plan_for(x, usual_costs(x)) for x in (load, replace(load, rate=load.rate * 2)))
    assert more.redis.total_bytes >= less.redis.total_bytes
    assert more.kafka_bytes > less.kafka_bytes
    assert more.partitions >= less.partitions


@pytest.mark.parametrize("rate", [0, -1, float("nan"), float("inf")])
def test_a_senseless_rate_is_refused(rate):
    with pytest.raises(OutOfRange):
        Load(rate)


def test_the_command_needs_no_settings_and_shows_its_assumptions(tmp_path):
    done = run_plan(tmp_path, "--rate", "7200")
    assert "would need 720" in done.stdout
    assert "(--keyed)" in done.stdout
    assert list(tmp_path.iterdir()) == []


def test_the_command_names_a_bad_option(tmp_path):
    done = run_plan(tmp_path, "--rate", "1", "--hours-a-day", "25")
    assert (done.returncode, done.stderr) == (1, "pabal: --hours-a-day: must be from 0.001 to 24\n")
    assert "--lane: must be" in run_plan(tmp_path, "--rate", "1", "--lane", "fast").stderr


def test_the_command_takes_its_redis_and_ttl_from_the_settings(tmp_path, redis_url):
    (tmp_path / "pabal.toml").write_text(
        f'kafka.bootstrap.servers = "127.0.0.1:{free_port()}"\nredis.url = "{redis_url}"\n'
        'database.url = "postgresql://127.0.0.1/unused"\nlanes.realtime.ttl = 60'
    )
    plan = json.loads(run_plan(tmp_path, "--rate", "10", "--json").stdout)
    assert plan["costs"]["measured"]
    assert plan["load"]["ttl"] == 60


def test_a_redis_that_is_away_is_an_error_without_its_password(tmp_path):
    done = run_plan(tmp_path, "--rate", "1", "--redis", f"redis://:s3cret@127.0.0.1:{free_port()}")
    assert done.returncode == 1
    assert "--no-measure" in done.stderr
    assert "s3cret" not in done.stderr
