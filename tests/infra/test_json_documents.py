from datetime import UTC, datetime
from typing import Annotated

import pytest
from msgspec import Meta, Struct, ValidationError
from msgspec.json import encode

from pabal.infra import json_documents
from pabal.infra.field_errors import invalid_field

JAVA_TIME = "2027-01-04T09:00+09:00"


class Item(Struct):
    at: Annotated[datetime, Meta(tz=True)] | None = None
    note: Annotated[str, Meta(pattern="^[0-9]")] = "0"


class Page(Struct):
    items: list[Item]


def refusal(*items):
    with pytest.raises(ValidationError) as error:
        json_documents.decode(encode({"items": items}), Page)
    return invalid_field(error.value)


@pytest.mark.parametrize(
    "text",
    [JAVA_TIME, "2027-01-04T00:00Z", f"{JAVA_TIME}[Asia/Seoul]", "2027-01-03 19:00:00.000-05:00"],
)
def test_a_time_may_leave_out_its_seconds_and_other_text_stays_as_it_is(text):
    page = json_documents.decode(encode({"items": [{}, {"at": text, "note": text}]}), Page)
    assert page == Page([Item(), Item(datetime(2027, 1, 4, tzinfo=UTC), text)])


@pytest.mark.parametrize(
    "text", ["2027-01-04T09:00", "2027-01-04T09:00:00", "2027-01-04", "2027-02-30T09:00Z"]
)
def test_a_bad_time_is_named_with_an_example(text):
    error = refusal({"at": JAVA_TIME}, {"at": text})
    assert error.field == "items[1].at"
    assert "such as 2030-01-31T09:00+09:00" in str(error)


def test_a_pattern_with_no_description_is_not_shown():
    assert str(refusal({"note": "x"})) == "is not in the expected format"
