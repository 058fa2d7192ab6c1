import subprocess
import sys

import pytest

from pabal.client import AsyncClient, Client, Unreachable
from tests.support.services import free_port


def test_importing_it_loads_only_the_standard_library():
    program = """
import sys
before = set(sys.modules)
import pabal.client
loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
print(*loaded - sys.stdlib_module_names)
print(*{name.split(".")[1] for name in sys.modules if name.startswith("pabal.")})
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "pabal\nclient\n"


def test_both_clients_have_the_same_methods():
    sync, asynchronous = ({n for n in dir(kind) if n[0] != "_"} for kind in (Client, AsyncClient))
    assert sync ^ asynchronous == {"close", "aclose"}


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"key": "k"}, "set PABAL_URL"),
        ({"url": "http://pabal.test"}, "set PABAL_KEY"),
        ({"url": "pabal.test:8080", "key": "k"}, "url must be"),
        ({"url": "http://me:secret@pabal.test", "key": "k"}, "url must be"),
        ({"url": "http://pabal.test", "key": "a\nb"}, "not an API key"),
        ({"url": "http://pabal.test", "key": "k", "retry_for": 1e6}, "at most"),
    ],
)
def test_a_bad_setting_is_named(monkeypatch, arguments, complaint):
    monkeypatch.delenv("PABAL_URL", raising=False)
    monkeypatch.delenv("PABAL_KEY", raising=False)
    with pytest.raises(ValueError, match=complaint):
        Client(**arguments)


def test_a_refused_connection_leaves_no_doubt():
    client = Client(f"http://127.0.0.1:{free_port()}", "k", retry_for=0)
    with client, pytest.raises(Unreachable, match="cannot reach") as caught:
        client.send("push", {"user": "u"}, body="Hi")
    assert not caught.value.in_doubt
