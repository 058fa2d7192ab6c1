import html
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pabal.domain.messages import InvalidField
from pabal.domain.templates import Wording

MAIL = Wording("Hi #{이름}", "Hi #{이름}", "<p title='#{이름}'>")


@given(st.text() | st.text("<>&'\"\r\n#{}이름\\1"))
def test_a_value_stays_text(value):
    content = MAIL.render("email", {"이름": value})
    assert content.body == f"Hi {value}"
    assert len(content.title.splitlines()) == 1
    inside = content.html.removeprefix("<p title='").removesuffix("'>")
    assert inside == html.escape(value)


def test_without_variables_the_marker_is_plain_text():
    assert MAIL.render("push", None).body == "Hi #{이름}"


def test_hangul_from_a_mac_is_composed_for_a_text():
    assert MAIL.render("sms", {"이름": unicodedata.normalize("NFD", "민수")}).body == "Hi 민수"


def test_a_text_of_nothing_but_variables_is_refused():
    with pytest.raises(InvalidField, match="at most 500"):
        Wording(body="#{a}" * 501).render("email", {"a": ""})


def test_a_value_used_many_times_cannot_fill_the_memory():
    with pytest.raises(InvalidField, match="too long"):
        Wording(body="#{a}" * 500).render("email", {"a": "x" * 1_000_000})
