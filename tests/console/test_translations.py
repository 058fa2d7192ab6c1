"""Every text of the console has its Korean, checked from the source files with no browser."""

import re
from pathlib import Path
from typing import get_args

import pytest

import pabal.console
from pabal.alerts.readings import Condition
from pabal.campaigns.views import CampaignState
from pabal.console.people import ROLES
from pabal.dead_letters.rules import JobState
from pabal.domain.events import Status
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import Channel
from pabal.holds.rules import HoldState
from pabal.providers.code_meanings import Meaning

SCRIPTS = Path(pabal.console.__file__).parent / "static/js"
DOCS = Path(__file__).parents[2] / "docs/reference"
MODULES = sorted(path for path in SCRIPTS.rglob("*.js") if path.parent.name != "ko")

STRING = r'"((?:[^"\\\n]|\\.)*)"'
TRANSLATED = re.compile(rf"\bt\(\s*{STRING}")
COMMENT = re.compile(r"(?:^|\s)//.*|/\*\*(?s:.*?)\*/")
PROSE = re.compile(r"^\s*[A-Z][a-z]+(?![\w-])|\b[a-z]{2,} [a-z]{2,}\b")
NOT_PROSE = {"Pabal", "English", "Date", "Enter", "Escape", "pabal keys create NAME --scope admin"}
"""Names, commands and protocol words, which are the same in every language."""


def entries(source):
    return dict(re.findall(rf"{STRING}:\s*{STRING}", source))


def korean_file_of(module):
    found = re.search(r'import \{ t \} from "(.+?)"', module.read_text())
    return (module.parent / found[1]).resolve() if found else None


def placeholders(text):
    return set(re.findall(r"\{(\w+)", text))


def untranslated_prose(source):
    """Return the strings that read like English and do not go through `t`."""
    code = TRANSLATED.sub("(", COMMENT.sub("", source))
    plain = re.findall(STRING, code)
    templates = re.findall(r"`([^`]*)`", re.sub(STRING, "", code))
    texts = [*plain, *(part for each in templates for part in re.split(r"\$\{.*?\}", each))]
    return [text for text in texts if PROSE.search(text) and text.strip() not in NOT_PROSE]


@pytest.mark.parametrize("module", MODULES, ids=lambda path: str(path.relative_to(SCRIPTS)))
def test_every_text_has_korean(module):
    source, own = module.read_text(), korean_file_of(module)
    korean = entries((SCRIPTS / "ko/common.js").read_text() + (own.read_text() if own else ""))
    assert untranslated_prose(source) == []
    assert [text for text in TRANSLATED.findall(source) if text not in korean] == []
    assert not re.search(r'\bt\((?!\s*")', COMMENT.sub("", source)), "`t` needs a literal text"


def test_english_that_bypasses_translation_is_noticed():
    source = 'h("p.muted", "Save", t("Close"), `${n} rows were sent`); // Not this one.'
    assert untranslated_prose(source) == ["Save", " rows were sent"]


def test_every_korean_text_is_in_use_and_keeps_its_placeholders():
    used = {SCRIPTS / "ko/common.js": set()}
    for module in filter(korean_file_of, MODULES):
        for file in (korean_file_of(module), SCRIPTS / "ko/common.js"):
            used.setdefault(file, set()).update(TRANSLATED.findall(module.read_text()))
    for file, texts in used.items():
        for english, korean in entries(file.read_text()).items():
            assert english in texts, f"{file.name} has a text that nothing uses"
            assert placeholders(english) == placeholders(korean), english


def test_every_channel_has_a_name():
    names = re.search(r"CHANNELS = \{(.*?)\}", (SCRIPTS / "names.js").read_text(), re.S)[1]
    assert set(re.findall(r"(\w+): ", names)) == set(get_args(Channel))


def test_every_status_reason_and_error_code_has_korean():
    codes, errors = map(entries, (SCRIPTS / "ko/codes.js").read_text().split("const ERRORS"))
    reasons = re.findall(
        r"^\|[^|]*\| (?!`reason`)(`[^|]*)\|", (DOCS / "statuses.md").read_text(), re.M
    )
    known = {
        *(status.value for status in Status),
        *(outcome.reason for outcome in FinalOutcome if outcome.reason),
        *re.findall(r"`(\w+)`", " ".join(reasons)),
        *(*get_args(CampaignState), *get_args(HoldState), *get_args(JobState), *ROLES),
        *get_args(Meaning),
    }
    assert known - codes.keys() == set(), "add these to CODES in console/static/js/ko/codes.js"
    rows = re.findall(r"^\| [45]\d\d.*", (DOCS / "api.md").read_text(), re.M)
    documented = set(re.findall(r"`([a-z_]+)`", " ".join(rows)))
    assert documented, "the table of error codes has moved"
    assert documented - errors.keys() == set(), "add these to ERRORS in ko/codes.js"


def test_every_alert_has_a_korean_title():
    titled = re.findall(r'^  "([a-z-]+)":', (SCRIPTS / "ko/alert-titles.js").read_text(), re.M)
    assert titled == list(Condition)
