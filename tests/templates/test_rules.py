import html
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pabal.domain.messages import InvalidField
from pabal.templates.placeholders import as_texts, filled_json
from pabal.templates.rendering import render_template
from pabal.templates.rules import TemplateContent

MAIL = TemplateContent("Hi #{이름}", "Hi #{이름}", "<p title='#{이름}'>")


@given(st.text() | st.text("<>&'\"\r\n#{}이름\\1"))
def test_a_value_stays_text(value):
    content = render_template(MAIL, "email", {"이름": value})
    assert content.body == f"Hi {value}"
    assert len(content.title.splitlines()) == 1
    inside = content.html.removeprefix("<p title='").removesuffix("'>")
    assert inside == html.escape(value)


def test_without_variables_the_marker_is_plain_text():
    assert render_template(MAIL, "push", None).body == "Hi #{이름}"


def test_hangul_from_a_mac_is_composed_for_a_text():
    assert (
        render_template(MAIL, "sms", {"이름": unicodedata.normalize("NFD", "민수")}).body
        == "Hi 민수"
    )


def test_a_text_of_nothing_but_variables_is_refused():
    with pytest.raises(InvalidField, match="at most 500"):
        render_template(TemplateContent(body="#{a}" * 501), "email", {"a": ""})


def test_a_value_used_many_times_cannot_fill_the_memory():
    with pytest.raises(InvalidField, match="too long"):
        render_template(TemplateContent(body="#{a}" * 500), "email", {"a": "x" * 1_000_000})


def test_an_alimtalk_gets_the_variables_that_only_its_buttons_use():
    wording = TemplateContent(body="#{name}님", alimtalk={"solapi": "T1"})
    values = {"name": "민지", "order": "17"}
    assert render_template(wording, "alimtalk", values).alimtalk.variables == values


def test_a_declared_button_variable_is_required():
    wording = TemplateContent(
        body="#{name}님", alimtalk={"solapi": "T1"}, button_variables=["order"]
    )
    assert wording.variables() == ["name", "order"]
    with pytest.raises(InvalidField) as refusal:
        render_template(wording, "alimtalk", {"name": "민지"})
    assert (refusal.value.field, refusal.value.code) == ("variables.order", "missing_variable")


@pytest.mark.parametrize(
    ("number", "text"),
    [(0, "0"), (12.5, "12.5"), (15000.0, "15000"), (1e-7, "0.0000001"), (1e16, f"{10**16}")],
)
def test_a_number_is_printed_in_plain_digits(number, text):
    assert as_texts({"n": number}) == {"n": text}


@pytest.mark.parametrize("value", [None, True, ["a"], {"a": "b"}])
def test_a_value_that_cannot_be_printed_is_named(value):
    with pytest.raises(InvalidField) as refusal:
        as_texts({"name": "민지", "count": value})
    assert refusal.value.field == "variables.count"


def test_json_is_filled_at_any_depth_and_only_once():
    document = {"link": "app://#{a}", "aps": {"badge": 1, "loc-args": ["#{b}"]}}
    filled = filled_json(document, {"a": "#{b}", "b": '"x"'})
    assert filled == {"link": "app://#{b}", "aps": {"badge": 1, "loc-args": ['"x"']}}


def test_many_short_strings_cannot_fill_the_memory():
    with pytest.raises(InvalidField, match="too long"):
        filled_json({str(n): "#{a}" for n in range(400)}, {"a": "x" * 100_000})
