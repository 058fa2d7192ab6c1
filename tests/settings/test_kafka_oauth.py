import re
import time

import jwt
import pytest

from pabal.settings import BadSettings
from tests.settings.test_settings import CLUSTER, load  # noqa: F401

# ruff: noqa: F811

FILE = f'{CLUSTER}[kafka.oauth]\ntype = "file"\ntoken_file = "token"\n'
FUNCTION = f'{CLUSTER}[kafka.oauth]\ntype = "function"\nfunction = '
MSK = f'{CLUSTER}[kafka.oauth]\ntype = "aws-msk-iam"\nregion = "ap-northeast-2"\n'


@pytest.fixture(autouse=True)
def file(tmp_path):
    (path := tmp_path / "token").write_text("opaque\n")
    return path


def test_variables_alone_can_turn_it_on_and_tls_is_the_default(load):
    given = {"PABAL_KAFKA__OAUTH__TYPE": "file", "PABAL_KAFKA__OAUTH__TOKEN_FILE": "token"}
    kafka = load(CLUSTER, **given).kafka
    assert kafka == load(FILE).kafka
    assert (kafka["security.protocol"], kafka["sasl.mechanism"]) == ("SASL_SSL", "OAUTHBEARER")


def test_a_token_lives_until_it_says_or_until_its_file_is_due_to_be_read(load, file):
    fetch, now = load(FILE).kafka["oauth_cb"], int(time.time())
    assert fetch(None)[:2] == ("opaque", pytest.approx(now + 120, abs=30))
    file.write_text(jwt.encode({"exp": now + 60}, None, "none"))
    assert fetch(None)[1] == now + 60


@pytest.mark.parametrize(
    "content",
    ["", "two secrets", "secret토큰", "secret" * 11_000, jwt.encode({"exp": 1}, None, "none")],
    ids=["empty", "two", "not ASCII", "too long", "expired"],
)
def test_a_file_without_a_usable_token_is_named_and_not_quoted(load, file, content):
    file.write_text(content, encoding="utf-8")
    with pytest.raises(ValueError, match=re.escape(str(file))) as refusal:
        load(FILE).kafka["oauth_cb"](None)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (FILE.replace('"token"', '"none"'), "kafka.oauth: token_file is not a file"),
        (FILE.replace('"file"', '"other"'), "kafka.oauth.type:"),
        (FILE.replace("[redis]", 'sasl.mechanism = "PLAIN"\n[redis]'), "kafka.sasl.mechanism:"),
        (CLUSTER.replace("[redis]", 'oauth_cb = "f"\n[redis]'), "kafka.oauth_cb:"),
        (FUNCTION + '"os:nothing"', "kafka.oauth: function cannot be imported"),
        (FUNCTION + '"os:sep"', "kafka.oauth: function is not callable"),
        (MSK.replace("ap-northeast-2", "Seoul"), "kafka.oauth.region:"),
        (MSK, "kafka.oauth: needs AWS's signer package"),
    ],
)
def test_a_bad_setting_is_named(load, monkeypatch, text, named):
    monkeypatch.setattr("pabal.settings.kafka_oauth.find_spec", lambda _: None)
    with pytest.raises(BadSettings, match=re.escape(named)):
        load(text)
