"""Which of a template's texts each reader gets, and its images, links and buttons."""

import pytest
from msgspec import convert

from pabal.domain.messages import InvalidField
from pabal.templates.checks import check_template
from pabal.templates.locales import LocaleSettings
from pabal.templates.rendering import render_template
from pabal.templates.views import WordingRequest


def template(**fields):
    content = convert(fields, WordingRequest).content()
    check_template(content, ["solapi"])
    return content


def rendered(content, channel, locale=None, **variables):
    return render_template(content, channel, variables, LocaleSettings(locale))


ORDER = template(
    title="주문",
    body="완료",
    sms="문자",
    link="shop://orders",
    alimtalk={"solapi": "KO"},
    buttons=[{"name": "보기", "link": "https://shop.example/#{id}"}],
    locales={
        "en": {"title": "Order", "body": "Placed"},
        "en-US": {"body": "Done"},
        "ja": {"body": "完了", "alimtalk": {"solapi": "JA"}},
    },
)


@pytest.mark.parametrize(
    ("locale", "title", "body"),
    [
        (None, "주문", "완료"),
        ("fr", "주문", "완료"),
        ("en-GB", "Order", "Placed"),
        ("EN_us", "Order", "Done"),
        ("en-US-posix", "Order", "Done"),
    ],
)
def test_a_locale_falls_back_to_its_language_and_then_to_the_top_level(locale, title, body):
    content = rendered(ORDER, "push", locale)
    assert (content.title, content.body, content.link) == (title, body, "shop://orders")


def test_a_translated_body_is_preferred_to_an_sms_text_in_another_language():
    assert [rendered(ORDER, "sms", tag).body for tag in ("ko", "en")] == ["문자", "Placed"]


def test_an_alimtalk_keeps_the_text_and_buttons_that_were_approved_with_its_id():
    english, japanese = (rendered(ORDER, "alimtalk", tag, id="a/1") for tag in ("en-US", "ja"))
    assert (english.alimtalk.templates, english.body) == ({"solapi": "KO"}, "완료")
    assert english.alimtalk.buttons[0].link == "https://shop.example/a%2F1"
    assert (japanese.alimtalk.templates, japanese.body) == ({"solapi": "JA"}, "完了")
    assert japanese.alimtalk.buttons == ()


def test_top_level_texts_of_a_known_language_are_formatted_in_it():
    content = template(syntax="liquid", body="{{ '2027-03-05' | date }}", default_locale="en")
    shown = [rendered(content, "push", tag).body for tag in ("fr", "en-GB", None)]
    assert shown == ["Mar 5, 2027", "5 Mar 2027", "Mar 5, 2027"]


@pytest.mark.parametrize(
    ("link", "value", "url"),
    [
        ("https://a.example/?q=#{v}", "a&b 한", "https://a.example/?q=a%26b%20%ED%95%9C"),
        ("#{v}", "https://a.example/a b?c=1", "https://a.example/a%20b?c=1"),
        ("#{v}", "", None),
    ],
)
def test_a_value_cannot_change_the_shape_of_a_link(link, value, url):
    assert rendered(template(body="Hi", link=link), "push", v=value).link == url


@pytest.mark.parametrize(
    ("field", "value"),
    [("link", " JavaScript:alert(1)"), ("link", "x" * 3000), ("image", "http://a.example/a.png")],
)
def test_an_unusable_url_is_refused(field, value):
    with pytest.raises(InvalidField) as refused:
        rendered(template(body="Hi", **{field: "#{v}"}), "push", v=value)
    assert refused.value.field == field


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"image": "http://a.example/#{id}.png"}, "image"),
        ({"buttons": [{"name": "보기", "link": "https://a.example"}]}, "buttons"),
        ({"alimtalk": {"solapi": "T"}, "buttons": [{"name": "보기"}]}, "buttons[0].link"),
        ({"locales": {"en": {"alimtalk": {"solapi": "T"}}}}, "locales.en.body"),
        ({"locales": {"en-gb": {}, "en_GB": {}}}, "locales"),
        ({"syntax": "liquid", "locales": {"en": {"body": "{% if %}"}}}, "locales.en.body"),
        ({"layout": "shop"}, "layout"),
    ],
)
def test_a_fault_is_named_when_saving(fields, field):
    with pytest.raises(InvalidField) as refused:
        template(body="Hi", **fields)
    assert refused.value.field == field
