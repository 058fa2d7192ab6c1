"""Reading files of users, and sending them in batches."""

import json
import threading
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from pabal.bulk_users.uploader import upload
from pabal.bulk_users.user_files import FileItem, ReadOptions, read_items
from pabal.infra.spreadsheets.table import BadFile
from tests.campaigns.test_files import workbook


@pytest.fixture
def read(tmp_path):
    def run(content, **options):
        (path := tmp_path / "users").write_bytes(content)
        with path.open("rb") as file:
            items = read_items(file, ReadOptions(**options), [])
            return {item.row: json.loads(item.json) if item.json else item.fault for item in items}

    return run


def test_a_list_as_korean_excel_saves_it(read):
    text = (
        "3월 회원 명단\r\n\r\n회원번호;휴대폰;도시;나이;우편번호;FCM 토큰;ads_push;consent_at\r\n"
        "007;1020000001;서울;31;04524;t1;동의;2026.3.1 9:05\r\n;;;;;;;\r\n"
        "1.23E+15;;;;;;;\r\nu3;;;;;;maybe;2026-03-01\r\nu4;;;;;;yes;\r\nu5;;;;;;yes;01/02/2026\r\n"
    )
    rows = read(text.encode("cp949"), time_zone=ZoneInfo("Asia/Seoul"))
    item = rows.pop(4)
    assert (item["user"], item["phone"], item["devices"][0]["fcm"]) == ("007", "1020000001", "t1")
    assert item["attributes"] == {"도시": "서울", "나이": 31, "우편번호": "04524"}
    assert [(c["ads"], c["at"]) for c in item["consents"]] == [(True, "2026-03-01T09:05:00+09:00")]
    columns = {row: reason.split(":")[0] for row, reason in rows.items()}
    assert columns == {6: "회원번호", 7: "ads_push", 8: "consent_at", 9: "consent_at"}


def test_formatted_numbers_stay_numbers_so_that_a_range_finds_them(read):
    commas = read(b'user,spent,tags\nu,"1,234.5","1,2"\n')
    assert commas[2]["attributes"] == {"spent": 1234.5, "tags": "1,2"}
    semicolons = read(b"user;spent\nu;2,5\nv;1.234\n")
    assert semicolons[2]["attributes"] == {"spent": 2.5}
    assert "decimals or thousands" in semicolons[3]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_lines_as_windows_saves_them(read, encoding):
    text = '{"user": "김"}\r\n\r\n{"user": "이"}'
    assert read(text.encode(encoding)) == {1: {"user": "김"}, 3: {"user": "이"}}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"name,phone\nKim,010\n", "the column 'user'"),
        (b"user,phone,mobile\n", "several columns for 'phone'"),
        (b"user,ads_push\nu,yes\n", "consent_at"),
        (b'[{"user": "u"}]', "JSON array"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(read, content, cause):
    with pytest.raises(BadFile, match=cause):
        read(content)


def test_batches_overlap_unless_they_share_a_device():
    items = [
        FileItem(n, b'{"user":"u%d","devices":[{"fcm":"t%d"}]}' % (n, n % 5000))
        for n in range(5001)
    ]
    both_began, ended = threading.Barrier(2, timeout=30), []

    def post(body):
        batch = json.loads(body)["items"]
        if batch[0]["user"] == "u5000":
            assert "u0" in ended
        else:
            both_began.wait()
        ended.append(batch[0]["user"])
        return {"imported": len(batch), "rejected": []}

    assert [outcome.imported for outcome in upload(items, {}, post)] == [2500, 2500, 1]


def test_a_workbook_is_read_like_a_csv_file(read):
    header = ["회원번호", "휴대폰", "나이", "vip", "ads_push", "consent_at"]
    rows = [["회원 명단"], header, [17, 1020000001, 31, True, "동의", "2026-03-01 09:05"]]
    items = read(workbook(members=rows, notes=[["memo"]]), time_zone=ZoneInfo("Asia/Seoul"))
    [(row, item)] = items.items()
    assert (row, item["user"], item["phone"]) == (3, "17", "1020000001")
    assert item["attributes"] == {"나이": 31, "vip": True}
    assert item["consents"][0]["at"] == "2026-03-01T09:05:00+09:00"
    with pytest.raises(BadFile, match="several sheets"):
        read(workbook(old=rows, new=rows))


@pytest.mark.parametrize("code", ["m/d/yy h:mm", "yyyy-mm-dd", 'm"월" d"일"'])
def test_a_workbooks_dates_are_read_whole_however_they_are_displayed(read, code):
    def edit(book):
        sheet, shown = book.worksheets()[0], book.add_format({"num_format": code})
        sheet.write_datetime(1, 2, datetime(2026, 3, 1, 18, 5), shown)
        sheet.write_datetime(1, 3, datetime(1999, 12, 31), shown)

    content = workbook(edit, members=[["user", "ads_push", "consent_at", "born"], ["u1", "no"]])
    [item] = read(content, time_zone=ZoneInfo("Asia/Seoul")).values()
    assert item["consents"][0]["at"] == "2026-03-01T18:05:00+09:00"
    assert item["attributes"] == {"born": "1999-12-31"}
