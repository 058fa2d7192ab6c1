import pytest

from pabal.infra.state.address import parse_address


def test_a_sentinel_url_gives_the_sentinels_and_the_primary_their_own_credentials():
    address = parse_address(
        "rediss+sentinel://app:p%40ss@one,[::1]:5000,[::2]/my%20primary/2"
        "?sentinel_password=other&ssl_ca_certs=ca.pem"
    )
    assert address.sentinels == [("one", 26379), ("::1", 5000), ("::2", 26379)]
    assert address.primary_name == "my primary"
    tls = {"ssl": True, "ssl_ca_certs": "ca.pem"}
    assert address.options == tls | {"username": "app", "password": "p@ss", "db": 2}
    assert address.sentinel_options == tls | {"username": None, "password": "other"}
    assert address.without_passwords("AUTH p@ss other") == "AUTH *** ***"


@pytest.mark.parametrize(
    "url",
    [
        "redis+sentinel://:secret@one:26379",
        "redis+sentinel://:secret@one,/name",
        "redis+sentinel://:secret@one,two:port/name",
        "redis+sentinel://:secret@one/name/database",
        "redis+sentinel://:secret/1@one/name",
        "redis+proxy://:secret/1@one",
        "redis+cluster://:secret@one",
    ],
)
def test_a_malformed_url_is_refused_without_quoting_it(url):
    with pytest.raises(ValueError, match="the Redis URL must read") as refusal:
        parse_address(url)
    assert "secret" not in str(refusal.value)
