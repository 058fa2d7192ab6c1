import json
import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from pabal.infra import json_documents
from pabal.infra.unicode import composed

TEXTS = st.text('a,[{"\\', max_size=6)
DOCUMENTS = st.recursive(
    TEXTS | st.integers(0, 9),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXTS, inner, max_size=4),
    max_leaves=12,
)


def values_within(document):
    if not isinstance(document, dict | list):
        return 0
    parts = document.values() if isinstance(document, dict) else document
    return max(len(parts), 1) + sum(map(values_within, parts))


@given(DOCUMENTS, st.integers(1, 12))
def test_values_are_counted_whatever_the_strings_hold(document, limit):
    is_crowded = json_documents.has_too_many_values(json.dumps(document).encode(), limit)
    assert is_crowded == (values_within(document) > limit)


@given(st.text("e한\u1112\u1161\u11ab\u0301\u0316 🙂", max_size=31))
def test_ordinary_text_is_composed_as_the_standard_says(text):
    text = f"{text}a" * 3
    assert composed(text) == unicodedata.normalize("NFC", text)


def test_a_long_run_of_marks_is_sorted_a_little_at_a_time():
    marks = "\u0301" * 32 + "\u0316" * 32
    assert composed(marks) == marks != unicodedata.normalize("NFC", marks)
