import tempfile
from types import SimpleNamespace

import pytest

from pabal.campaigns.chunks import entries_of, outline_of
from pabal.campaigns.dry_run import check_file
from pabal.campaigns.views import CampaignRequest
from pabal.delivery.intake.validation import Validator
from pabal.delivery.routing.slots import open_vendors
from pabal.settings import load_settings

SETTINGS = """
[providers.solapi]
type = "solapi"
url = "https://127.0.0.1:1"
api_key = "key"
api_secret = "secret"
sender = "0215881234"
[providers.mail]
type = "smtp"
host = "127.0.0.1"
sender = "news@example.com"
"""


@pytest.fixture
async def check(tmp_path):
    """The dry run of a file's bytes: its report, and what would be sent by row."""
    (tmp_path / "pabal.toml").write_text(SETTINGS)
    settings = load_settings(tmp_path / "pabal.toml", {})

    def run(content, channel="sms", body="#{name}님", **fields):
        request = CampaignRequest(channel, "bulk", body=body, **fields)
        with tempfile.TemporaryFile(buffering=0) as file:
            file.write(content.encode() if isinstance(content, str) else content)
            results = list(check_file(file, request, {}, validator, settings))
        entries = [entry for chunk, *_ in results for entry in entries_of(chunk)]
        return SimpleNamespace(
            report=results[-1][1],
            sent={e.row: (e.to, *(e.variables or {}).values()) for e in entries},
            bad={row: why for chunk, *_ in results for row, why in outline_of(chunk).bad.items()},
        )

    async with open_vendors(settings) as vendors:
        validator = Validator(settings, vendors)
        yield run
