import csv
import io
import unicodedata
import zipfile
from datetime import date, datetime

import openpyxl
import pytest
import xlsxwriter
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pabal.infra.spreadsheets import table
from pabal.infra.spreadsheets.cell_repair import is_ambiguous_phone
from pabal.infra.spreadsheets.table import BadFile

CLEAN = "phone,name\n010-2345-6789,김민준\n010-3456-7890,이서연\n"
PEOPLE = [("+821023456789", "김민준"), ("+821034567890", "이서연")]
ROWS = [["phone", "name"], ["010-2345-6789", "김민준"], ["010-3456-7890", "이서연"]]


def workbook(edit=lambda book: None, inline=False, **sheets):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"constant_memory": inline}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
        edit(book)
    return content.getvalue()


def rewritten(content, part, change):
    changed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(changed, "w", 8) as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name == part else old.read(name))
    return changed.getvalue()


SAVED = {
    "clean": CLEAN,
    "Korean Excel": CLEAN.replace("\n", "\r\n").replace("phone", "전화번호").encode("cp949"),
    "byte order mark": CLEAN.replace("phone", '"phone"').encode("utf-8-sig"),
    "Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "big-endian": f"\ufeff{CLEAN}".encode("utf-16-be"),
    "semicolons": CLEAN.replace(",", ";"),
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "decomposed Hangul": unicodedata.normalize("NFD", CLEAN.replace("phone", "휴대폰")),
    "untidy header": CLEAN.replace("phone,name", " Phone Number ,\u00a0NAME "),
    "spaces and quotes": CLEAN.replace(",김민준", ' , "김민준"'),
    "spare columns": CLEAN.replace("\n", ",,\n"),
    "no last line end": CLEAN.strip(),
    "lost zero": CLEAN.replace("-", "").replace("\n0", "\n"),
    "as amounts": 'phone,name\n"1,023,456,789",김민준\n1034567890.00,이서연',
    "lost plus": "phone,name\n821023456789,김민준\n1.03456789E+09,이서연".replace("89E", "890E"),
    "guarded": 'phone,name\n="01023456789",김민준\n\'01034567890,이서연',
    "beside ids": "user,phone,name\n7,010-2345-6789,김민준\n8,010-3456-7890,이서연",
    "xlsx": workbook(list=ROWS),
    "inline strings": workbook(inline=True, list=ROWS),
    "numbers": workbook(list=[ROWS[0], [1023456789, "김민준"], [821034567890, "이서연"]]),
    "notes first": workbook(notes=[["Send on Monday"]], empty=[], list=ROWS),
    "hidden copy": workbook(lambda book: book.worksheets()[1].hide(), list=ROWS, old=ROWS),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(check, name):
    result = check(SAVED[name])
    assert (result.sent, result.bad) == (dict(enumerate(PEOPLE, 2)), {})


@pytest.mark.parametrize("title", ["Spring sale, 2027; final", "Phone", "고객 명단,,"])
def test_rows_keep_their_spreadsheet_numbers_under_a_title_and_among_gaps(check, title):
    result = check(f'{title}\n\nphone;name\n01023456789;"두\r\n줄"\n;\n\n12;x\n01034567890;y\n')
    assert result.sent == {4: ("+821023456789", "두\n줄"), 8: ("+821034567890", "y")}
    assert list(result.bad) == [7]


@pytest.mark.parametrize(
    ("encoding", "name"),
    [("cp949", "김"), ("utf-8", "김"), ("cp949", "홍길동"), ("utf-8", "José")],
)
@pytest.mark.parametrize("ascii_rows", [0, 100])
def test_one_name_tells_the_encoding_even_after_megabytes_of_ascii(
    check, encoding, name, ascii_rows
):
    start = "email,name,note\n" + f"a@example.com,Kim,{'x' * 20_000}\n" * ascii_rows
    result = check(f"{start}b@example.com,{name},\n".encode(encoding), "email", title="Hi")
    assert result.sent[ascii_rows + 2] == ("b@example.com", name)


@pytest.mark.parametrize("encoding", ["cp949", "utf-8", "utf-16"])
@pytest.mark.parametrize("shift", range(3))
def test_a_character_across_the_end_of_the_sample_does_no_harm(check, encoding, shift):
    rows = "".join(f"0102000000{n},이서연,{'가나다' * 4000}\n" for n in range(5))
    result = check(f"phone,name,note{'s' * shift}\n{rows}".encode(encoding))
    assert [name for _, name in result.sent.values()] == ["이서연"] * 5


def test_a_few_korean_letters_among_tokens_are_not_taken_for_western_ones(check):
    rows = "".join(f"0102000{n:04},김{n},{n * 7919**4:x}:{'APA91b' * 20}\n" for n in range(50))
    assert check(f"phone,name,note\n{rows}".encode("cp949")).sent[2][1] == "김0"


def test_western_excel_text_is_read_once_its_encoding_is_named(check):
    file = "email,name\na@example.com,José\n".encode("cp1252")
    with pytest.raises(BadFile, match=r"or name its encoding$"):
        check(file, "email", title="Hi")
    assert check(file, "email", title="Hi", encoding="cp1252").sent[2][1] == "José"


def test_the_sender_can_name_the_encoding_of_a_file_that_is_valid_in_two(check):
    result = check("phone,name\n01023456789,홍\n".encode("cp949"), encoding="cp949")
    assert result.sent == {2: ("+821023456789", "홍")}


def test_a_recipient_in_any_spelling_gets_the_first_good_row(check):
    spellings = ["010-2345-6789", "+82 10 2345 6789", "1023456789", "０１０２３４５６７８９"]
    result = check("phone,name\n01023456789,\n" + "".join(f"{to},n\n" for to in spellings))
    assert (list(result.sent), result.report.merged, result.report.bad) == ([3], 3, 1)
    mails = check("이메일\nKim@Example.com\nkim@example.COM\n", "email", "Hi", title="Hi")
    assert mails.sent == {2: ("Kim@example.com",)}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1.01E+09,x", "phone: a spreadsheet has rounded"),
        ("01023456789,1.23457E+11", "name: a spreadsheet has rounded"),
        ("01023456789,#N/A", "name: holds the spreadsheet error #N/A"),
        ("010-234,x", "phone: there is no such phone number"),
        (",x", "phone: is empty"),
        ("01023456789", "name: is empty"),
        ("01023456789,Kim, Minsu", "has more cells than the header"),
        (f"01023456789,{'가' * 2000}", "body: no sms provider can carry it"),
    ],
    ids=lambda text: text[:25],
)
def test_a_bad_row_has_its_number_and_cause(check, row, cause):
    result = check(f"{CLEAN}{row}\n")
    assert (list(result.sent), list(result.bad)) == ([2, 3], [4])
    assert result.bad[4].startswith(cause)


def test_variables_fill_empty_cells_and_absent_columns(check):
    variables = {"name": "고객", "shop": "파발"}
    result = check(f"{CLEAN}01045678901,\n", body="#{name} #{shop}", variables=variables)
    assert [sent[1:] for sent in result.sent.values()][1:] == [("이서연", "파발"), ("고객", "파발")]


SHEET = "xl/worksheets/sheet1.xml"
REFUSED = {
    "is empty": b"",
    "no rows below its header": "phone,name\n,\n",
    "header with the column 'phone'": "01023456789,김\n",
    "several phone columns: '전화번호', '휴대폰'": "전화번호,휴대폰,name\n1,2,3\n",
    "several columns for #{name}": "phone,Name,NAME\n1,2,3\n",
    "has #{name}, but the header in row 1 has only 'phone', '이름'": "phone,이름\n1,2\n",
    "row 4 has a quotation mark": f'{CLEAN}01045678901,"Kim\n01056789012,Lee\n',
    "row 1 is not UTF-8 text": "phone,name\n01023456789,Kim".encode("utf-16-le"),
    "row 70,004 is not UTF-8 text": (CLEAN + ",가\n" * 70_000).encode() + "1,김".encode("cp949"),
    "has another encoding, or mixes two": CLEAN.encode() + "1,김".encode("cp949"),
    "old .xls, or has a password": b"\xd0\xcf\x11\xe0" + bytes(100),
    "damaged": workbook(list=ROWS)[:-40],
    "is no xlsx": rewritten(workbook(list=ROWS), SHEET, lambda xml: xml[:-200]),
    "sheet 'a' and sheet 'b' each have recipients": workbook(a=ROWS, b=ROWS),
    "unpacks to": rewritten(workbook(list=ROWS), SHEET, lambda xml: xml + b" " * (9 << 20)),
    "more than 5,000,000 rows": rewritten(
        workbook(list=ROWS), SHEET, lambda xml: xml.replace(b'r="3"', b'r="2000000000"')
    ),
    "row 4 has more than 500 columns": CLEAN + "," * 500,
    "row 4 has a cell of more than": CLEAN + "x" * (table.MAX_CELL + 1),
    "row 4 is over 1,048,576 characters": CLEAN + '"\n",' * 300_000,
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_file_that_is_ambiguous_or_past_a_limit_is_refused_with_the_cause(check, cause):
    with pytest.raises(BadFile) as refusal:
        check(REFUSED[cause])
    assert cause in str(refusal.value)


def test_the_sender_can_choose_the_sheet_and_the_column(check):
    rows = [["전화번호", "휴대폰", "name"], ["02-1588-1234", "010-2345-6789", "김"]]
    result = check(workbook(a=ROWS, b=rows), sheet="b", columns={"phone": "휴대폰"})
    assert result.sent == {2: ("+821023456789", "김")}


def test_rows_that_a_filter_hides_are_not_sent_unseen(check):
    hiding = workbook(
        lambda book: book.worksheets()[0].set_row(1, None, None, {"hidden": 1}), a=ROWS
    )
    result = check(hiding)
    assert list(result.sent) == [3]
    assert "hidden or filtered out" in result.bad[2]


def test_dates_and_amounts_in_a_workbook_are_sent_as_people_read_them(check):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["phone", "day", "time", "off", "price"])
    book.active.append([1023456789, date(2027, 3, 1), datetime(2027, 3, 1, 9, 30), 0.15, 12000])
    for cell, number_format in {"A2": "000-0000-0000", "D2": "0%", "E2": '#,##0"원"'}.items():
        book.active[cell].number_format = number_format
    book.save(content)
    result = check(content.getvalue(), body="#{day} #{time} #{off} #{price}")
    assert result.sent[2] == (
        "+821023456789",
        "2027-03-01",
        "2027-03-01 9:30:00",
        "15%",
        "12,000원",
    )


@settings(derandomize=True, max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    names=st.lists(
        st.text('김a,;\t|"\n ', min_size=1).map("이{}연".format), min_size=1, max_size=5
    ),
    separator=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp949"]),
)
def test_any_text_survives_any_separator_and_encoding(check, names, separator, encoding):
    people = [(f"+82102000000{n}", name) for n, name in enumerate(names)]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("phone", "name"), *people])
    assert check(text.getvalue().encode(encoding)).sent == dict(enumerate(people, 2))


@pytest.mark.parametrize("name", ["Jääskeläinen", "Müller", "Ñuño", "Зоя", "5°"])
def test_utf_8_that_is_also_valid_cp949_is_read_as_utf_8(check, name):
    assert check(f"email,name\na@example.com,{name}", "email", title="Hi").sent[2][1] == name


@settings(derandomize=True, max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.text(st.characters(min_codepoint=0xC0, categories=["L", "So"]), min_size=1, max_size=4))
def test_any_valid_utf_8_is_read_as_utf_8(check, name):
    result = check(f"email,name\na@example.com,{name}\n", "email", title="Hi")
    assert result.report.source == "UTF-8 text with commas"


@pytest.mark.parametrize("name", ["똠", "똠방각하", "김똠", "더샾"])
def test_hangul_that_only_cp949_has_is_read(check, name):
    file = f"email,name\na@example.com,{name}\n".encode("cp949")
    assert check(file, "email", title="Hi").sent[2][1] == name


def test_a_late_name_settles_an_encoding_that_the_first_name_leaves_open(check):
    filler = f"01045678901,Kim,{'x' * 20_000}\n" * 20
    file = f"phone,name,note\n01023456789,홍\n{filler}01034567890,이서연\n".encode("cp949")
    assert check(file).sent[2][1] == "홍"


GOOGLE_CONTACTS = (
    "Name,E-mail 1 - Label,E-mail 1 - Value,Phone 1 - Label,Phone 1 - Value,Phone 2 - Value\n"
    "Kim,Email,kim@example.com,Mobile,010-2000-0001,010-2000-0002\n"
)


def test_an_export_of_google_contacts_is_read(check):
    assert check(GOOGLE_CONTACTS).sent == {2: ("+821020000001", "Kim")}
    assert check(GOOGLE_CONTACTS, "email", title="Hi").sent == {2: ("kim@example.com", "Kim")}


@pytest.mark.parametrize(
    ("channel", "row"), [("sms", "Kim,휴대폰,010-2000-0001"), ("email", "Kim,Email,k@example.com")]
)
def test_a_label_beside_an_address_is_not_a_heading(check, channel, row):
    fields = {"title": "Hi"} if channel == "email" else {}
    with pytest.raises(BadFile, match="none of the first 50 rows is a header"):
        check(f"Name,Kind,Value\n{row}\n{row}\n", channel, "Hi", **fields)


def zipped(*parts):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for part in parts:
            archive.writestr(part, "x")
    return content.getvalue()


def as_strict(xml):
    transitional = b"schemas.openxmlformats.org/officeDocument/2006/"
    return xml.replace(transitional, b"purl.oclc.org/ooxml/officeDocument/")


OTHER_FORMATS = {
    "Strict Open XML.*save it as Excel": rewritten(workbook(list=ROWS), "_rels/.rels", as_strict),
    r"\.ods.*save it as xlsx": zipped("mimetype", "content.xml"),
    "Numbers.*Export To": zipped("Index/Document.iwa"),
    r"\.xlsb.*save it as xlsx": zipped("[Content_Types].xml", "xl/workbook.bin"),
    "ZIP archive; upload": zipped("list.csv"),
    "HTML.*save it as xlsx": "\ufeff<html><table><tr><td>phone</td></tr></table></html>",
    "PDF; upload": b"%PDF-1.7\n\xe2\xe3",
    "gzip; unpack": b"\x1f\x8b\x08\x00",
}


@pytest.mark.parametrize("refusal", OTHER_FORMATS)
def test_another_format_is_named_with_the_remedy(check, refusal):
    with pytest.raises(BadFile, match=refusal):
        check(OTHER_FORMATS[refusal])


@pytest.mark.parametrize("digits", ["3225551234", "6421234567", "14155552671", "6581234567"])
def test_a_foreign_number_that_lost_its_plus_is_never_sent_to_a_korean_one(check, digits):
    result = check(f"{CLEAN}{digits},x\n")
    assert (list(result.sent), list(result.bad)) == ([2, 3], [4])


@pytest.mark.parametrize(
    ("cell", "e164", "ambiguous"),
    [
        ("3225551234", "+823225551234", True),
        ("032-2555-1234", "+823225551234", False),
        ("+32 2 555 12 34", "+3225551234", False),
        ("1023456789", "+821023456789", False),
        ("7400123456", "+447400123456", False),
        ("4792345678", "+14792345678", False),  # As Americans write it, so nothing was lost.
    ],
)
def test_a_number_is_ambiguous_if_a_zero_or_a_plus_would_both_complete_it(cell, e164, ambiguous):
    assert is_ambiguous_phone(cell, e164) is ambiguous
