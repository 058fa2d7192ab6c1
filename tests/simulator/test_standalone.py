"""The folder, the command and its control API."""

import signal
import ssl
import subprocess
import tomllib

import httpx
import pytest

from pabal.simulator import Simulators, faults
from pabal.simulator.credentials import Credentials, ForeignFileError
from tests.simulator.peer import apns_request, provider_token
from tests.support.simulators import COMMAND, simulator_process


@pytest.fixture(scope="module")
def process(simulator_folder, credentials):
    with simulator_process(simulator_folder, keep=5) as client:
        yield client


async def test_a_restart_keeps_the_files_valid(tmp_path):
    folder = tmp_path / 'a "quoted" 폴더'

    def files():
        return {path.name: path.read_text() for path in folder.iterdir()}

    async with Simulators(folder) as first:
        assert tomllib.loads(first.providers_toml()) == {"providers": first.providers()}
    before = files()
    async with Simulators(folder) as second:
        after = {
            name: text.replace(second.fcm.url, first.fcm.url) for name, text in files().items()
        }
    assert after == before
    assert second.credentials.apns_key_file.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("name", ["service-account.json", "ca.pem"])
def test_someone_elses_file_is_never_overwritten(tmp_path, credentials, name):
    text = credentials.service_account_file.read_text().replace("sender@", "production@")
    (tmp_path / name).write_text(text)
    with pytest.raises(ForeignFileError, match=name):
        Credentials(tmp_path)
    assert (tmp_path / name).read_text() == text


def test_every_table_is_printed_and_push_alone_is_the_default(process):
    printed = tomllib.loads(process.log.read_text())["providers"]
    assert printed == process.providers(*Simulators.ALL)
    assert list(process.providers()) == ["android", "ios"]
    assert tomllib.loads(process.providers_toml("mail")) == {"providers": {"mail": printed["mail"]}}
    assert {name: " ".join(printed[name]) for name in Simulators.ALL[2:]} == {
        "solapi": "type api_key api_secret sender opt_out_number pf_id webhook_secret url ca_file",
        "nhn": "type app_key secret_key sender opt_out_number alimtalk_app_key "
        "alimtalk_secret_key sender_key webhook_secret url ca_file",
        "twilio": "type account_sid auth_token sender url ca_file",
        "mail": "type username password sender host port ca_file",
        "web": "type key_file subject allowed_hosts ca_file",
    }


def test_the_client_steers_and_reads_another_process(process, credentials):
    request = apns_request(provider_token(credentials))
    settings = process.providers()["ios"]
    context = ssl.create_default_context(cafile=settings["ca_file"])
    with httpx.Client(
        base_url=settings["url"], verify=context, http2=True, trust_env=False
    ) as apns:

        def push():
            return apns.post(
                request.path, headers=request.headers, content=request.body
            ).status_code

        process.inject(faults.Throttle())
        assert push() == 429
        process.heal()
        assert push() == 200
        assert (process.count(), process.accepted(), process.count("fcm")) == (2, 1, 0)
        assert [push.reason for push in process.received("apns")] == ["TooManyRequests", None]
        url = f"http://{process.address}/apns/received?last=1"
        (last,) = httpx.get(url, trust_env=False).json()
        assert (last["status"], last["payload"]) == (200, {"aps": {"alert": "hi"}})
        for _ in range(4):
            push()
    with pytest.raises(RuntimeError, match="overflowed"):
        process.received()


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "complaint"),
    [
        ("/fcm/faults", '{"fault": "melt"}', {}, 400, "melt"),
        ("/fcm/faults", '{"fault": "hang", "shar": 1}', {}, 400, "shar"),
        ("/fcm/faults", "hang", {}, 400, "JSON"),
        ("/gcm/faults", "{}", {}, 404, "fcm, apns"),
        ("/fcm/fault", "{}", {}, 404, "POST /VENDOR/faults"),
        ("/fcm/faults", '{"fault": "hang"}', {"origin": "null"}, 403, "web pages"),
    ],
)
def test_the_control_api_says_what_is_wrong(process, path, body, headers, status, complaint):
    url = f"http://{process.address}{path}"
    response = httpx.post(url, content=body, headers=headers, trust_env=False)
    assert response.status_code == status
    assert complaint in response.json()["error"]


def test_a_port_in_use_is_a_clear_error(process):
    port = process.address.rpartition(":")[2]
    command = [*COMMAND, f"--folder={process.folder}", f"--port={port}"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert port in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_command_cleanly(tmp_path, number):
    with simulator_process(tmp_path) as client:
        assert client.stop(number) == 0
