import unicodedata
from dataclasses import replace

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from pabal.channels.ads import AdWording
from pabal.channels.email import with_unsubscribe
from pabal.channels.registry import CHANNELS
from pabal.domain.messages import Content, InvalidField

SHOP = AdWording(
    korean=True,
    sender_name="가게",
    sender_contact=None,
    push_opt_out="수신거부: 설정",
    opt_out_numbers={"nhn": "080-123-4567", "x": None},
    public_url="https://p",
    sender_phone="1588-1234",
    sender_email="ad@shop.test",
    sender_address="세종대로 1",
)


def label(wording, channel, content):
    return CHANNELS[channel].label_ad(content, wording)


def text(body, title=None, wording=SHOP, provider="nhn"):
    return CHANNELS["sms"].add_provider_opt_out(
        label(wording, "sms", Content(title, body)), wording, provider
    )


@pytest.mark.parametrize(
    "written",
    [
        *(f"{label}할인" for label in ("", "(광고)", "(광고) ", " (광고)\n", "(광고)(광고) ")),
        *(f"{label} 할인" for label in ("[광고]", "(광 고)", "（광고）", "<광/고>", '("광고")')),
        *(f"{label} 할인" for label in ("【광고】", "광고)", "광고:", "(광\u200b고)", "((광고))")),
        unicodedata.normalize("NFD", "(광고) 할인"),
        "(광고)가게 할인",
        "가게 (광고) 할인",
        "할인 [광고]",
        "할인\n무료수신거부 080-999-9999",
        "(광고) 가게 할인 [무료거부:0809999999]\n",
    ],
)
def test_a_text_has_the_label_the_name_and_the_vendors_line_once(written):
    assert text(written).body == "(광고) 가게 할인\n무료수신거부 080-123-4567"


@pytest.mark.parametrize(
    "written", ["광고 없는 요금제", "(광고비 지원) 할인", "[가게] 할인", "(관광 고객)"]
)
def test_other_words_are_left_as_written(written):
    assert written in text(written).body


@given(
    st.lists(st.sampled_from([*"()[]: \n광고", "(광고)", "가게", "할인", "수신거부: 설정"])).map(
        "".join
    ),
    st.sampled_from(["push", "sms", "email"]),
)
def test_whatever_is_written_there_is_one_label_and_it_comes_first(written, channel):
    assume("할인" in written)
    labelled = label(SHOP, channel, Content(written, written))
    assert labelled.title.startswith("(광고) ")
    assert labelled.title.count("(광고)") == 1
    if channel != "email":
        assert labelled.body.count("(광고)") == (channel == "sms")


def test_a_push_is_labelled_where_it_is_first_read():
    assert label(SHOP, "push", Content("할인", "[광고] 오늘만")) == Content(
        "(광고) 가게 할인 1588-1234", "오늘만\n수신거부: 설정"
    )
    nameless = replace(SHOP, sender_name=None)
    assert label(nameless, "push", Content(body="오늘만\n수신거부: 설정")) == Content(
        body="(광고) 1588-1234 오늘만\n수신거부: 설정"
    )


@pytest.mark.parametrize(
    ("content", "field"),
    [
        (Content(data={"title": "할인"}), "body"),
        (Content(body="(광고)"), "body"),
        (Content("[광(광고)고] 할인"), "title"),
        (Content("a", fcm={"notification": {"title": "할인"}}), "fcm"),
        (Content("a", fcm={"android": {"notification": {"bodyLocKey": "sale"}}}), "fcm"),
        (Content("a", fcm={"apns": {"payload": {"aps": {"alert": "할인"}}}}), "fcm"),
        (Content("a", apns={"payload": {"aps": {"alert": {"title-loc-key": "sale"}}}}), "apns"),
    ],
)
def test_a_push_that_could_show_no_label_is_refused(content, field):
    with pytest.raises(InvalidField) as refusal:
        label(SHOP, "push", content)
    assert refusal.value.field == field


def test_a_push_may_be_drawn_by_its_app_or_have_overrides_that_leave_the_text():
    drawn = Content(data={"title": "(광고) 할인"})
    assert label(SHOP, "push", drawn) == drawn
    pictured = Content("할인", fcm={"notification": {"image": "https://p/a.png"}})
    assert label(SHOP, "push", pictured).fcm == pictured.fcm


@pytest.mark.parametrize(
    ("field", "override"),
    [
        ("fcm", {"data": {"text": "할인"}}),
        ("fcm", {"android": {"data": {"other": "할인"}}}),
        ("fcm", {"notification": {"image": "https://shop.test/sale.png"}}),
        ("apns", {"payload": {"text": "할인"}}),
        ("apns", {"payload": {"aps": {"alert": {"subtitle": "할인"}}}}),
    ],
)
def test_an_override_cannot_get_round_a_label_that_is_in_the_data(field, override):
    drawn = {"data": {"text": "(광고) 할인"}}
    assert label(SHOP, "push", Content(**drawn, fcm={"android": {"priority": "high"}}))
    with pytest.raises(InvalidField) as caught:
        label(SHOP, "push", Content(**drawn, **{field: override}))
    assert caught.value.field == field


def test_a_missing_setting_is_named():
    with pytest.raises(InvalidField, match=r"setting providers\.x\.opt_out_number$"):
        text("할인", provider="x")
    with pytest.raises(InvalidField, match=r"setting ads\.sender_name$"):
        text("할인", wording=replace(SHOP, sender_name=None))
    with pytest.raises(InvalidField, match="public_url"):
        label(replace(SHOP, public_url=None, korean=False), "email", Content("a", "b"))


def test_outside_korea_the_words_are_the_callers():
    abroad = replace(SHOP, korean=False)
    assert text("[광고] Sale", wording=abroad, provider="x").body == "[광고] Sale"
    assert label(abroad, "push", Content(data={"a": "b"})) == Content(data={"a": "b"})


def test_an_emails_footer_is_text_inside_its_body():
    wording = AdWording(False, r"A&B \1", "1 Main St", "", {}, "https://p")
    mail = with_unsubscribe(Content(body="Sale", html="<BODY>Sale</BODY>"), "https://p/u", wording)
    assert mail.body == "Sale\n\nA&B \\1\n1 Main St\nUnsubscribe: https://p/u\n"
    assert mail.html == (
        r'<BODY>Sale<p>A&amp;B \1<br>1 Main St<br><a href="https://p/u">Unsubscribe</a></p></BODY>'
    )


def test_a_korean_email_gives_the_senders_four_details_once_each():
    mail = with_unsubscribe(Content(body="할인"), "u", SHOP)
    assert mail.body.splitlines()[2:-1] == ["가게", "세종대로 1", "1588-1234", "ad@shop.test"]
    mail = with_unsubscribe(Content(html="a"), "u", replace(SHOP, sender_contact="Tel. 1588-1234"))
    assert "<p>가게<br>Tel. 1588-1234<br>세종대로 1<br>ad@shop.test<br>" in mail.html


@pytest.mark.parametrize(
    ("channel", "detail"),
    [("push", "phone"), *(("email", each) for each in ("name", "phone", "email", "address"))],
)
def test_a_korean_ad_without_a_required_detail_is_refused(channel, detail):
    wording = replace(SHOP, **{f"sender_{detail}": None})
    with pytest.raises(InvalidField, match=rf"setting ads\.sender_{detail}$"):
        label(wording, channel, Content("할인", "오늘만"))
