import pytest

from pabal.domain.messages import Content
from pabal.providers.twilio.segments import count_segments
from pabal.settings import BadSettings, load_settings
from pabal.usage.pricing import PriceList

SOLAPI = """
[ads]
sender_name = "Shop"
[providers.solapi]
type = "solapi"
api_key = "key"
api_secret = "secret"
sender = "0212345678"
opt_out_number = "080-123-4567"
[providers.solapi.prices]
"""


def price_list(tmp_path, prices):
    (tmp_path / "pabal.toml").write_text(SOLAPI + prices)
    return PriceList(load_settings(tmp_path / "pabal.toml", {}))


@pytest.mark.parametrize(
    ("text", "segments"),
    [
        ("a" * 160, 1),
        ("a" * 161, 2),
        ("a" * 306, 2),
        ("a" * 307, 3),
        ("€" * 80, 1),
        ("€" * 81, 2),
        ("€" * 153, 3),  # 306 septets, but a pair is not split.
        ("가" * 70, 1),
        ("a" * 70 + "가", 2),
        ("가" * 135, 3),
        ("🛵" * 35, 1),
        ("🛵" * 67, 3),
    ],
)
def test_segments(text, segments):
    assert count_segments(text) == segments


def test_a_korean_text_is_an_lms_past_90_bytes_counting_an_advertisements_opt_out(tmp_path):
    cost = price_list(tmp_path, "sms = 8.4\nlms = '27.300001'").highest_cost
    assert cost("sms", "bulk", Content(body="가" * 45)) == 8_400_000
    assert cost("sms", "bulk", Content(body="가" * 46)) == 27_300_001
    assert cost("sms", "ad", Content(body="가" * 45)) == 27_300_001
    assert cost("push", "bulk", Content(body="free")) == 0


def test_an_lms_with_no_price_of_its_own_is_not_free(tmp_path):
    cost = price_list(tmp_path, "sms = 0.0079").highest_cost
    assert cost("sms", "bulk", Content(body="가" * 46)) == 7_900


@pytest.mark.parametrize("line", ["sms = -1", "sms = nan", "sms = 1e7", "sms = 1e-7", "mms = 1"])
def test_a_bad_price_is_refused_by_name(tmp_path, line):
    with pytest.raises(BadSettings, match=r"providers\.solapi\.prices.*[sm]ms"):
        price_list(tmp_path, line)
