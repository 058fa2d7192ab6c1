import re
from importlib.resources import files

import pytest

from pabal.settings import BadSettings, load_settings

CLUSTER = """
[kafka]
"bootstrap.servers" = "localhost:9092"
[redis]
url = "redis://localhost"
[database]
url = "postgresql://localhost/pabal"
"""
FCM = '[providers.my-android]\ntype = "fcm"\ncredentials_file = "keys/account.json"\n'


@pytest.fixture
def load(tmp_path):
    def load(text, **environment):
        file = tmp_path / "pabal.toml"
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_settings(file, environment)

    return load


def test_an_empty_file_gives_the_embedded_default_on_loopback(load, tmp_path):
    settings = load("")
    assert settings.host_and_port == ("127.0.0.1", 8080)
    assert settings.data_dir == tmp_path / "pabal-data"
    assert settings.kafka is None


def test_the_example_states_the_real_defaults(load):
    example = files("pabal.settings").joinpath("example.toml").read_text()
    uncommented = load(re.sub(r"(?m)^# (?=\[|\S+ = )", "", example))
    assert load(example) == load("")
    assert (uncommented.lanes, uncommented.topics) == (load("").lanes, load("").topics)
    assert list(uncommented.providers) == ["android", "ios", "web", "solapi", "mail"]


def test_paths_are_relative_to_the_file(load, tmp_path):
    settings = load(f'data_dir = "here"\n{FCM}')
    assert settings.data_dir == tmp_path / "here"
    provider = settings.providers["my-android"].settings
    assert provider.credentials_file == tmp_path / "keys/account.json"


def test_a_lane_keeps_its_own_defaults_for_what_is_not_given(load):
    bulk = load("[lanes.bulk]\nconcurrency = 7").lanes["bulk"]
    assert (bulk.concurrency, bulk.ttl) == (7, 86_400)


def test_a_file_saved_on_windows_reads_the_same(load):
    assert load(("# 설정\n" + CLUSTER).replace("\n", "\r\n").encode("utf-8-sig")) == load(CLUSTER)


def test_kafka_properties_may_be_unquoted(load):
    assert load(CLUSTER.replace('"bootstrap.servers"', "bootstrap.servers")) == load(CLUSTER)


def test_variables_override_the_file(load):
    settings = load(
        CLUSTER + FCM,
        PABAL_LISTEN="[::1]:9",
        PABAL_REDIS__URL="redis://:secret@other",
        PABAL_KAFKA__SASL_PASSWORD="1234",
        PABAL_LANES__REALTIME__TTL="30",
        PABAL_PROVIDERS__MY_ANDROID__APP="rider",
    )
    assert settings.host_and_port == ("::1", 9)
    assert settings.redis.url == "redis://:secret@other"
    assert settings.kafka["sasl.password"] == "1234"
    assert settings.lanes["realtime"].ttl == 30
    assert settings.providers["my-android"].settings.app == "rider"


def test_variables_of_kubernetes_and_of_the_commands_are_ignored(load):
    injected = ["PABAL_PORT", "PABAL_SERVICE_HOST", "PABAL_REDIS_PORT", "PABAL_URL", "PABAL_KEY"]
    assert load("", **dict.fromkeys(injected, "tcp://127.0.0.1:1")) == load("")


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('lisen = "x"', "lisen: is not a known field"),
        ('listen = "8080"', "listen:"),
        ('listen = "localhost:99999"', "listen:"),
        ("lanes = 3", "lanes:"),
        ("[lanes.urgent]", "lanes.urgent:"),
        ("[lanes.bulk]\nconcurrency = 0", "lanes.bulk.concurrency:"),
        ("[lanes.bulk]\nconcurency = 5", "lanes.bulk.concurency:"),
        ("[topics]\nretention = 3600", "lanes.bulk.ttl: is longer than topics.retention"),
        ('[topics]\nprefix = "a b"', "topics.prefix:"),
        ('[redis]\nurl = "redis://x"', "kafka and database: is missing"),
        (CLUSTER.replace("bootstrap.servers", "client.id"), "kafka.bootstrap.servers:"),
        (CLUSTER.replace("postgresql:", "mysql:"), "database.url:"),
        ('[providers.a]\ntype = "fax"', "providers.a.type:"),
        (FCM.replace("my-android", "sms"), "providers.sms: is a channel's name"),
        (FCM + "rate = 0", "providers.my-android.rate:"),
        ('region = "ZZ"', "region:"),
        ('public_url = "pabal.example.com"', "public_url:"),
        ('[providers.a]\ntype = "fcm"', "providers.a.credentials_file: is required"),
        (FCM + "colour = 1", "providers.my-android.colour:"),
        (FCM.replace("my-android", '"a b"'), "providers.a b:"),
        (
            f"{FCM}default = true\n{FCM.replace('my-android', 'second')}default = true",
            "providers.second.default:",
        ),
        ("listen = ", "is not valid TOML"),
        ("# 설정".encode("cp949"), "is not UTF-8"),
    ],
)
def test_a_bad_setting_is_named(load, text, named):
    with pytest.raises(BadSettings, match=re.escape(f"pabal.toml: {named}")):
        load(text)


def test_a_refused_url_is_not_repeated_since_it_may_hold_a_password(load):
    with pytest.raises(BadSettings) as refusal:
        load(CLUSTER, PABAL_REDIS__URL="http://:hunter2@localhost")
    assert "hunter2" not in str(refusal.value)


def test_only_the_default_file_may_be_missing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_settings(None, {}).providers == {}
    with pytest.raises(BadSettings, match=r"other\.toml: No such file"):
        load_settings(tmp_path / "other.toml", {})


def test_a_region_may_be_in_lower_case(load):
    assert load('region = "kr"').region == "KR"
    assert load("", PABAL_REGION="us").region == "US"


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ('region = "Korea"', "two-letter code"),
        ('listen = "8080"', "a host and port"),
        ('public_url = "pabal.example.com"', "https://"),
        ('[topics]\nprefix = "a b"', "letters, digits"),
        (CLUSTER.replace("redis://", "http://"), "starts with redis://"),
        (CLUSTER.replace("postgresql:", "mysql:"), "starts with postgresql://"),
        ('[ads]\nsender_name = " Shop"', "no space at either end"),
        ('[alerts]\nrunbook_url = "a b"', "no space"),
        ('[providers.a]\ntype = "solapi"\nopt_out_number = "1588-1234"', "an 080 number"),
    ],
)
def test_a_malformed_setting_is_explained_in_words(load, text, advice):
    with pytest.raises(BadSettings, match=f"must be .*{advice}") as refusal:
        load(text)
    assert not re.search(r"regex|[\\^]", str(refusal.value))
