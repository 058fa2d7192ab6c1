"""Liquid templates: what they print, what they refuse, and their limits."""

import html
from contextlib import suppress
from decimal import ROUND_HALF_UP, localcontext

import pytest
from babel import numbers
from hypothesis import given, settings
from hypothesis import strategies as st

from pabal.domain.messages import InvalidField
from pabal.templates.checks import check_template
from pabal.templates.liquid.parsing import HTML_ENVIRONMENT
from pabal.templates.locales import LocaleSettings
from pabal.templates.rendering import render_template
from pabal.templates.rules import TemplateContent

ITEMS = [{"name": "치킨", "count": 2}, {"name": "콜라", "count": 1}]
AT = "2027-03-05T15:30:00Z"


def liquid(**texts):
    return TemplateContent(syntax="liquid", **texts)


def body(source, locale=None, zone="Asia/Seoul", **variables):
    reader = LocaleSettings(locale, zone)
    return render_template(liquid(body=source), "push", variables, reader).body


def refusal(source, **variables):
    with pytest.raises(InvalidField) as refused:
        body(source, **variables)
    return refused.value


def test_loops_and_conditions():
    source = "{% for i in items %}{{ i.name }} x{{ i.count }} {% endfor %}"
    source += "{% if off %}-{{ off }}{% endif %}"
    assert body(source, items=ITEMS) == "치킨 x2 콜라 x1 "
    assert body(source, items=[], off=1500.0) == "-1500"


@pytest.mark.parametrize(
    "source",
    [
        "{% if a %}x{% else %}ok{% endif %}",
        "{% unless a.b.c %}ok{% endunless %}",
        "{% if a > 1 or a.size > 0 or a contains 'x' or a == 'x' %}x{% else %}ok{% endif %}",
        "{% if a != blank %}{{ a }}{% elsif a == nil %}ok{% endif %}",
        "{% case a %}{% when 1 %}x{% else %}ok{% endcase %}",
        "{{ a | default: 'ok' }}",
    ],
)
def test_a_variable_that_is_only_tested_may_be_missing(source):
    assert body(source) == "ok"


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("{{ a }}", "a"),
        ("{{ order.id }}", "order.id"),
        ("{{ order.items[3].name }}", "order.items[3]"),
        ("{% for i in a %}{% endfor %}", "a"),
        ("{% for i in (1..a) %}{% endfor %}", "a"),
        ("{{ a | plus: 1 }}", "a"),
        ("{{ a | size }}", "a"),
        ("{{ a | date }}", "a"),
        ("{{ 'x' | append: a }}", "a"),
        ("{{ b | default: a }}", "a"),
        ("{% assign b = a %}{{ b.c }}", "a"),
    ],
)
def test_any_other_use_of_a_missing_variable_names_it(source, name):
    error = refusal(source, order={"items": []})
    assert (error.field, error.code) == (f"variables.{name}", "missing_variable")


@settings(max_examples=50)
@given(st.text(st.characters(exclude_characters="\r", codec="utf-8")) | st.text("<>&'\"\n{}%v "))
def test_a_value_stays_text(value):
    page = "{% capture c %}{{ v }}{% endcapture %}<p>{{ c }}|{{ '' | append: v }}|{{ all }}</p>"
    mail = liquid(title="a{{ v }}b", body="{{ v }}", html=page)
    content = render_template(mail, "email", {"v": value, "all": [value]})
    assert content.body == value
    assert len(content.title.splitlines()) == 1
    inside = content.html.removeprefix("<p>").removesuffix("</p>")
    assert not set(inside) & set("<>'\"")
    assert html.unescape(inside) == "|".join([value] * 3)


@pytest.mark.parametrize(
    ("source", "locale", "text"),
    [
        ("{{ 1234567.891 | number }}", "de", "1.234.567,891"),
        ("{{ 1234567 | number: 2 }}", "en-IN", "12,34,567.00"),
        ("{{ '2.5' | number: 0 }}", None, "3"),
        ("{{ 15000 | money }}", "ko", "₩15,000"),
        ("{{ 12.345 | money: 'USD' }}", "en-US", "$12.35"),
        ("{{ 12.5 | money: 'EUR' }}", "de-XX", "12,50\xa0€"),
        ("{{ at | date }}", "en-US", "Mar 6, 2027"),
        ("{{ at | date: 'long' }}", "en-GB", "6 March 2027"),
        ("{{ at | date: 'long' }}", "xx", "2027년 3월 6일"),
        ("{{ at | datetime: 'short' }}", "de", "06.03.27, 00:30"),
        ("{{ at | date: '%A %-d %B, %H:%M' }}", "fr", "samedi 6 mars, 00:30"),
        ("{{ 1804260600 | time }}", "en-GB", "00:30"),
        ("{{ '2027-03-05' | date: '%d' }}", None, "05"),
        (
            "{{ 'a b&c/한' | url_encode }} {{ 'a b' | url_escape }}",
            None,
            "a+b%26c%2F%ED%95%9C a%20b",
        ),
    ],
)
def test_filters_follow_the_locale(source, locale, text):
    assert body(source, locale, at=AT) == text


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.integers(-(10**15), 10**15) | st.decimals(-(10**9), 10**9, places=4),
    st.sampled_from(["ko", "en_IN", "de_CH", "fr", "es", "ar", "he", "nl", "fa"]),
    st.sampled_from(["KRW", "USD", "KWD", "XOF"]),
)
def test_a_number_put_into_a_cached_layout_is_what_babel_writes(value, locale, currency):
    if -1 < value < 0 or not value:  # Babel would keep the sign of what rounds to zero.
        value = abs(value)
    with localcontext(rounding=ROUND_HALF_UP):
        amount = numbers.format_currency(value, currency, locale=locale)
        expected = f"{numbers.format_decimal(value, locale=locale)}|{amount}"
    given = value if type(value) is int else str(value)
    assert body("{{ v | number }}|{{ v | money: c }}", locale, v=given, c=currency) == expected


def test_an_amount_that_rounds_to_zero_has_no_sign():
    assert body("{{ -0.4 | money }} {{ -0.0001 | number }} {{ 100 | number }}") == "₩0 0 100"


def test_seconds_show_only_in_the_styles_that_have_them():
    source, times = "{{ at | time }} {{ at | time: 'medium' }}", (1804260601, 1804260659)
    assert [body(source, "de", at=at) for at in times] == ["00:30 00:30:01", "00:30 00:30:59"]


@pytest.mark.parametrize("name", HTML_ENVIRONMENT.filters)
def test_no_filter_lets_a_value_into_html_unescaped(name):
    values = "<x>", "&lt;x&gt;", "%3Cx%3E", "PHg+", "%Y<x>", ["<x>", "<x>"], [{"a": "<x>"}]
    calls = "v | F", "v | F: v", "v | F: 'a'", "v | F: 9", "'a a a' | F: v", "v | F: 'a', v"
    calls += "'a a a' | F: 'a', v", "'a a a a a a' | F: 1, v", "0 | F: v", "'' | F: v"
    calls += "v | escape | F", "v | url_encode | escape | F", "v | base64_encode | escape | F"
    for call in calls:
        mail = liquid(html=f"{{{{ {call.replace('F', name)} }}}}")
        for value in values:
            with suppress(InvalidField):
                page = render_template(mail, "email", {"v": value}).html
                assert "<x" not in page.lower(), (call, value)


def test_one_instant_reads_differently_in_each_time_zone():
    zones = "Asia/Seoul", "America/New_York"
    assert [body("{{ at | time }}", "de", zone, at=AT) for zone in zones] == ["00:30", "10:30"]


@pytest.mark.parametrize(
    "source",
    [
        "{{ 'soon' | date }}",
        "{{ 1 | date: 'lng' }}",
        "{{ 'abc' | money }}",
        "{{ '1e999999' | number }}",
        "{{ 1 | money: 'won' }}",
        "{{ 1 | divided_by: 0 }}",
        "{{ 1 | plus }}",
        "{{ items.first }}",
        "{% if 'a' > 1 %}{% endif %}",
    ],
)
def test_a_value_of_the_wrong_kind_is_refused(source):
    assert refusal(source, items=ITEMS).code == "template_error"


LOOP = "{%% for i in (1..10000) %%}%s{%% endfor %%}"
RUNAWAYS = {
    "nested loops": "{% for a in (1..9000) %}{% for b in (1..9000) %}{% endfor %}{% endfor %}",
    "reversed range": "{% for i in (1..9999999999) reversed %}{% endfor %}",
    "searched range": "{% if (1..9999999999) contains 'a' %}{% endif %}",
    "loops in a row": (LOOP % "{% if true %}{% endif %}") * 400,
    "repeated branches": "{% case 1 %}{% when 1,1,1,1,1,1,1,1 %}" * 15 + "{% endcase %}" * 15,
    "output": LOOP % "{{ big }}",
    "doubled text": "{% assign s = 'ab' %}" + LOOP % "{% assign s = s | append: s %}",
    "doubled capture": "{% assign s = 'ab' %}" + LOOP % "{% capture s %}{{s}}{{s}}{% endcapture %}",
    "doubled list": "{% assign s = items %}" + LOOP % "{% assign s = s | concat: s %}",
    "squared number": "{% assign n = 9 %}" + LOOP % "{% assign n = n | times: n %}",
    "replace": "{{ big | replace: '', big }}",
    "join": "{{ (1..10000) | join: big }}",
    "round": "{{ 5 | round: -999999999 }}",
    "uniq": "{{ (1..10000) | uniq }}",
}


@pytest.mark.parametrize("source", RUNAWAYS.values(), ids=RUNAWAYS)
def test_a_runaway_template_is_refused(source):
    assert refusal(source, big="x" * 100_000, items=ITEMS).code == "template_limit"


INVALID = {
    "unclosed block": ("a\n{% if a %}", "found end"),
    "unclosed output": ("a\n{{ a" + " " * 100_000, "line 2"),
    "gap": ("{{" + " " * 4000 + "}}", "long gap"),
    "unknown filter": ("\n\n{% if a %}{{ a | monye }}{% endif %}", "line 3: unknown filter"),
    "unescaping": ("{{ a | safe }}", "unknown filter"),
    "include": ("{% include 'self' %}", "include"),
    "stray break": ("{% break %}", "outside a loop"),
    "depth": ("{% if a %}" * 30 + "{% endif %}" * 30, "nest"),
    "long condition": ("{% if a" + " or a" * 990 + " %}{% endif %}", ""),
    "many tags": ("{{ a }}" * 2001, "2,000"),
}


@pytest.mark.parametrize(("source", "reason"), INVALID.values(), ids=INVALID)
def test_a_fault_in_the_text_is_refused_when_saving(source, reason):
    with pytest.raises(InvalidField, match=reason or None) as refused:
        check_template(liquid(body="ok", title=source), ())
    assert (refused.value.field, refused.value.code) == ("title", "invalid_template")


def test_a_layout_goes_around_the_html_and_escapes_its_own_values():
    layout = liquid(html="<h1>{{ shop }}</h1>{{ content }}")
    mail = liquid(html="<p>{{ name }}</p>", layout="shop", layout_content=layout)
    content = render_template(mail, "email", {"shop": "A&B", "name": "<i>", "content": "x"})
    assert content.html == "<h1>A&amp;B</h1><p>&lt;i&gt;</p>"
    assert mail.variables() == ["name", "shop"]


def test_without_syntax_liquid_is_plain_text_and_unused_variables_may_be_any_json():
    plain = TemplateContent(body="{{ a }} #{a}")
    assert render_template(plain, "push", {"a": 1, "items": ITEMS}).body == "{{ a }} 1"
