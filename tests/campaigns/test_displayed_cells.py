"""A workbook's cell is sent as the spreadsheet displays it."""

import io
from datetime import date

import openpyxl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from pabal.infra.spreadsheets import merged_cells
from pabal.infra.spreadsheets.number_formats import NumberFormat, builtin_format_codes
from pabal.infra.spreadsheets.table import BadFile

KIM, LEE, PARK = "+821020000001", "+821020000002", "+821020000003"
MONDAY, AFTERNOON = 46447, 46447.6  # 2027-03-01, and 14:24 on that day.
ACCOUNTING = r'_-"₩"* #,##0_-;\-"₩"* #,##0_-;_-"₩"* "-"_-;_-@_-'
LONG_DATE = r"[$-F800]dddd\,\ mmmm\ dd\,\ yyyy"


def sheet_with(rows, merged=(), formats=None, **options):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, options) as book:
        sheet = book.add_worksheet()
        for column, code in (formats or {}).items():
            sheet.set_column(column, column, None, book.add_format({"num_format": code}))
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
        sheet.merge = list(merged)  # `merge_range` would write every cell of a range.
    return content.getvalue()


def one_cell(value, code, **options):
    return sheet_with([["phone", "name"], [KIM, value]], formats={1: code}, **options)


@pytest.mark.parametrize(
    ("value", "code", "text"),
    [
        (15, '0"%"', "15%"),
        (0.145, "0%", "15%"),
        (5000, 'General"원"', "5000원"),
        (0.1 + 0.2, "General", "0.3"),
        (1 / 3, "General", "0.333333333"),
        (0, "General", "0"),
        (821034567890, "General", "821034567890"),
        (821034567890, "@", "821034567890"),
        (1023456789, "0.00E+00", "1023456789"),
        (1012345678, r"000\-0000\-0000", "010-1234-5678"),
        (1012345678, r"[<=999999999]0##\-###\-####;0##\-####\-####", "010-1234-5678"),
        (421, "00000", "00421"),
        (1.005, "0.00", "1.01"),
        (-2.5, "0", "-3"),
        (1.5, "# ?/?", "1 1/2"),
        (1500, ACCOUNTING, "₩1,500"),
        (-1500, ACCOUNTING, "-₩1,500"),
        (1500, "[$₩-412]#,##0", "₩1,500"),
        (1500, "[$€-2] General", "€ 1500"),
        (1500, "[$-412]#,##0", "1,500"),
        (1234567, '#,##0,"천원"', "1,235천원"),
        (-1500, '#,##0;[Red]"△"#,##0', "△1,500"),
        (-5, '[>=10000]#"만"####;0', "-5"),
        (-5, '[>0]"▲"0;[<0]"▼"0;0', "▼5"),
        (1500, '#,##0.##"kg"', "1,500kg"),
        (1.05, '#,##0.##"kg"', "1.05kg"),
        (1.5, "[h]:mm", "36:00"),
        (AFTERNOON, r"yyyy\-mm\-dd", "2027-03-01"),
        (MONDAY, "yyyy.mm.dd", "2027.03.01"),
        (MONDAY, 'yyyy"년" m"월" d"일" aaaa', "2027년 3월 1일 월요일"),
        (MONDAY, r"m/d\(aaa\)", "3/1(월)"),
        (MONDAY, "[$-ko-KR]mmmm d일 dddd;@", "3월 1일 월요일"),
        (MONDAY, "[$-409]ddd, mmm d", "Mon, Mar 1"),
        (MONDAY, "h:mm yyyy-mm", "0:00 2027-03"),
        (MONDAY, LONG_DATE, "2027년 3월 1일 월요일"),
        (AFTERNOON, r'[$-412]AM/PM\ h"시"\ mm"분";@', "오후 2시 24분"),
        (AFTERNOON, r"[$-F400]h:mm:ss\ AM/PM", "오후 2:24:00"),
        (AFTERNOON, "h:mm AM/PM", "2:24 PM"),
        (MONDAY + 86399 / 86400, "m/d hh:mm", "3/1 23:59"),
        (MONDAY + 0.39583333333, "hh:mm", "09:30"),
        (61.25 / 86400, "mm:ss.00", "01:01.25"),
        (MONDAY, 14, "2027-03-01"),
        (AFTERNOON, 22, "2027-03-01 14:24"),
        (MONDAY, 31, "2027년 03월 01일"),
        (AFTERNOON, 32, "14시 24분"),
        ("김민준", '@"님"', "김민준님"),
        ("무료", ACCOUNTING, "무료"),
        ("미정", "yyyy-mm-dd;@", "미정"),
    ],
)
def test_a_cell_is_sent_as_its_format_displays_it(check, value, code, text):
    file = sheet_with([["email", "name"], ["kim@example.com", value]], formats={1: code})
    assert check(file, "email", title="Hi").sent == {2: ("kim@example.com", text)}


FORMAT_PIECES = [*"0#?,.%-; {}17/", "#,##0", '"원"', "General", "[>50]", "d", "@", "_-"]


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(st.sampled_from(FORMAT_PIECES), max_size=6).map("".join), st.integers(0, 10**15))
def test_the_fast_path_for_whole_numbers_agrees_with_the_library(code, number):
    number_format = NumberFormat(code, "KR")
    assert number_format.display_number(f"{number}") == number_format.display_number(f"{number}.0")


def test_formats_that_follow_the_computer_are_korean_only_in_korea():
    assert NumberFormat(LONG_DATE, "US").display_number("46447") == "Monday, March 01, 2027"
    assert builtin_format_codes("JP")[31] == "yyyy-mm-dd"


def test_dates_counted_from_1904_or_stored_in_iso_8601(check):
    assert check(one_cell(MONDAY - 1462, 14, date_1904=True)).sent[2][1] == "2027-03-01"
    book, content = openpyxl.Workbook(iso_dates=True), io.BytesIO()
    book.active.append(["phone", "name"])
    book.active.append([KIM, date(2027, 3, 1)])
    book.active["B2"].number_format = "m/d"
    book.save(content)
    assert check(content.getvalue()).sent[2][1] == "3/1"


@pytest.mark.parametrize(
    ("value", "code", "cause"),
    [
        (-1, "yyyy-mm-dd", "spreadsheet error ########"),
        (3e6, "yyyy-mm-dd", "spreadsheet error ########"),
        (1, "0." + "0" * 200, "spreadsheet error ########"),
        (1234567890123456800, "0", "has rounded"),
        (1.5e300, "#,##0", "has rounded"),
        (5, ";;;", "is empty"),
    ],
)
def test_a_cell_that_cannot_be_displayed_is_a_bad_row(check, value, code, cause):
    assert cause in check(one_cell(value, code)).bad[2]


def test_a_format_is_limited_in_length_and_in_what_it_can_produce(check):
    with pytest.raises(BadFile, match="number format is over 255 characters"):
        check(one_cell(1, "0" * 256))
    with pytest.raises(BadFile, match="a cell of more than"):
        check(one_cell("x" * 30_000, "@" * 255))


def test_every_row_of_a_merged_range_gets_its_value(check):
    rows = [["phone", "name"], [KIM, 5000], [LEE], [PARK]]
    result = check(sheet_with(rows, [(1, 1, 2, 1)], {1: '#,##0"원"'}))
    assert result.sent == {2: (KIM, "5,000원"), 3: (LEE, "5,000원")}
    assert list(result.bad) == [4]


def test_a_range_merged_from_an_unused_column_hides_what_lies_under_it(check):
    rows = [["phone", "note", "name"], [KIM, 0.5, "hidden"], [LEE, "x", "이"]]
    result = check(sheet_with(rows, [(1, 1, 1, 2)], {1: "0%"}))
    assert result.sent == {2: (KIM, "50%"), 3: (LEE, "이")}


@pytest.mark.parametrize(
    ("header", "merged"),
    [
        ([["Phone"], ["phone", "name"]], [(0, 0, 0, 3)]),
        ([["phone", "name"], []], [(0, 0, 1, 0), (0, 1, 1, 1)]),
        ([["phone", "customer"], ["", "name", "age"]], [(0, 0, 1, 0), (0, 1, 0, 2)]),
        ([[], ["phone", "name"]], [(1, 1, 1, 2)]),
    ],
)
def test_merged_titles_and_headings_are_neither_data_nor_repeated_columns(check, header, merged):
    result = check(sheet_with([*header, [KIM, "김"]], merged))
    assert (result.sent, result.bad) == ({3: (KIM, "김")}, {})


def test_a_range_as_large_as_the_sheet_adds_no_rows(check):
    rows = [["phone", "name"], [KIM, "김"], [LEE]]
    result = check(sheet_with(rows, [(1, 1, 1_048_575, 16_383)]))
    assert (result.sent, result.report.rows) == ({2: (KIM, "김"), 3: (LEE, "김")}, 2)


def test_merged_ranges_are_found_across_blocks_and_limited_in_number(check, monkeypatch):
    monkeypatch.setattr(merged_cells, "_BLOCK_BYTES", 7)
    rows = [[f"0102000{n:04}", "" if n % 2 else f"n{n}"] for n in range(20)]
    file = sheet_with([["phone", "name"], *rows], [(n, 1, n + 1, 1) for n in range(1, 21, 2)])
    monkeypatch.setattr(merged_cells, "MAX_MERGED_RANGES", 10)
    assert [name for _, name in check(file).sent.values()] == [f"n{n - n % 2}" for n in range(20)]
    monkeypatch.setattr(merged_cells, "MAX_MERGED_RANGES", 9)
    with pytest.raises(BadFile, match="more than 9 merged ranges"):
        check(file)
