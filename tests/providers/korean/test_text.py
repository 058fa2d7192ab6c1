import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pabal.domain.messages import Content, InvalidField
from pabal.providers.korean.text import byte_length, kind_of, normalized


@pytest.mark.parametrize(
    ("text", "length"), [("", 0), ("a b\r\n\t", 6), ("배달 완료!", 10), ("♥★①·™€￦漢ㅋ", 18)]
)
def test_ascii_counts_one_byte_and_the_rest_two(text, length):
    assert byte_length("body", text) == length


@pytest.mark.parametrize("character", "똠뷁😀❤₩–—\u00a0\u1100\x00\x1b\x7f\ud800", ids=ascii)
@pytest.mark.parametrize("around", ["plain", "한글"])
def test_a_character_that_cannot_be_carried_is_named(character, around):
    with pytest.raises(InvalidField) as refusal:
        byte_length("title", f"{around}{character}{around}😀")
    assert refusal.value.field == "title"
    assert f"U+{ord(character):04X}" in str(refusal.value)
    assert str(refusal.value).isprintable()


def test_of_all_syllables_only_the_2350_of_euc_kr_pass():
    passed = 0
    for point in range(0xAC00, 0xD7A4):
        try:
            passed += byte_length("body", chr(point)) == 2
        except InvalidField:
            continue
    assert passed == 2350


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.text("aZ \n가힝똠뷁♥😀ㅋ", max_size=12))
def test_a_text_is_judged_as_its_characters_are(text):
    sizes = [len(character.encode("euc_kr", "ignore")) for character in text]
    if set(sizes) <= {1, 2}:
        assert byte_length("body", text) == sum(sizes)
    else:
        with pytest.raises(InvalidField):
            byte_length("body", text)


@pytest.mark.parametrize(
    ("title", "body", "kind"),
    [
        (None, "a" * 90, "SMS"),
        (None, "가" * 45, "SMS"),
        (None, "가" * 45 + "a", "LMS"),
        (None, "가" * 1000, "LMS"),
        ("가" * 20, "a", "LMS"),
        (" ", "a", "SMS"),
    ],
    ids=lambda value: str(value)[:4],
)
def test_length_or_a_title_makes_it_long(title, body, kind):
    assert kind_of(Content(title, body)) == kind


@pytest.mark.parametrize(
    ("title", "body", "field", "reason"),
    [
        (None, "가" * 1000 + "a", "body", "2,001 bytes.*2,000"),
        ("가" * 20 + "a", "a", "title", "41 bytes.*40"),
        ("two\nlines", "a", "title", r"U\+000A"),
        ("title", None, "body", "required"),
        (None, " \n", "body", "required"),
    ],
    ids=lambda value: str(value)[:4],
)
def test_what_would_be_cut_is_refused(title, body, field, reason):
    with pytest.raises(InvalidField, match=reason) as refusal:
        kind_of(Content(title, body))
    assert refusal.value.field == field


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        ("오후\u202f3:00\u00a0도착\u2009예정", "오후 3:00 도착 예정"),
        ("\ufeff인증\u200b번호\u200d \u202d1234\u202c", "인증번호 1234"),
        ("\u20a95,000", "\uffe65,000"),
        ("감사합니다 ♥\ufe0f", "감사합니다 ♥"),
        ("\u1112\u200c\u1161\u11ab\u2028끝", "한\n끝"),
    ],
)
def test_what_only_looks_like_euc_kr_is_made_so(typed, sent):
    assert normalized(typed) == sent
    assert kind_of(Content(body=sent)) == "SMS"


@pytest.mark.parametrize("text", ["👩\u200d🍳 ❤\ufe0f", "می\u200cخواهم", "전각\u3000공백"])
def test_marks_that_change_what_is_shown_are_kept(text):
    assert normalized(text) == text


def test_a_refusal_names_a_character_that_the_sender_can_see():
    with pytest.raises(InvalidField, match="똠"):
        byte_length("body", normalized("\u200e똠양꿍"))
