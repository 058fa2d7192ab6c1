import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pabal.infra.csv_export import as_text, csv_header, csv_rows


@pytest.mark.parametrize(
    "cell",
    [
        *("=1+1", "+821012345678", "-2+3", "@SUM(A1)", " =1", "\t1", "\r=1", "\uff1d1+1"),
        *("01012345678", "010-1234-5678", "123456789012", "12e5", "1-2", "1.50", "'quoted"),
    ],
)
def test_what_a_spreadsheet_would_run_or_change_is_marked_as_text(cell):
    assert as_text(cell) == f"'{cell}"


@pytest.mark.parametrize(
    "cell", ["", "0", "2000", "order-1", "고객", "a=b", "2027-01-01T00:00:00Z"]
)
def test_other_text_is_left_alone(cell):
    assert as_text(cell) == cell


@given(st.lists(st.text() | st.text("'=\"\r\n,;01한"), min_size=1))
def test_any_row_can_be_read_back(cells):
    file = csv_header(["이름"]) + csv_rows([cells])

    header, row = csv.reader(io.StringIO(file.decode("utf-8-sig"), newline=""), strict=True)

    assert header == ["이름"]
    assert file.startswith(b"\xef\xbb\xbf")
    assert [cell.removeprefix("'") for cell in row] == cells
