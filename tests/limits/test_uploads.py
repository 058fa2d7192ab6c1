"""A campaign's file past each limit in docs/reference/limits.md."""

import asyncio
import io
import zipfile
from contextlib import ExitStack, closing
from itertools import repeat

import pytest
import pytest_asyncio
import xlsxwriter

from pabal.campaigns import uploads
from pabal.infra.spreadsheets.table import MAX_FILE_BYTES, MAX_ROWS
from pabal.server.platform import listen, open_platform
from tests.limits.watching import MIB, MOST_GROWTH, watched
from tests.limits.wire import answer_to, opening_of
from tests.support.site import open_site
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")

SHEET = "xl/worksheets/sheet1.xml"


@pytest.fixture
def site(running_site):
    """A check starts an interpreter, which costs more than most refusals."""
    with watched(*running_site, seconds=10) as site:
        yield site


async def new_campaign(site):
    request = {"channel": "push", "lane": "bulk", "body": "Hello"}
    return f"/v1/campaigns/{(await site.http.post('/v1/campaigns', json=request)).json()['id']}"


async def test_a_file_that_is_declared_too_large_is_refused_unread(site):
    request = f"PUT {await new_campaign(site)}/file"
    opening = opening_of(site, request, f"content-length: {MAX_FILE_BYTES + 1}")
    status, problem = await answer_to(site, opening)
    assert (status, problem["detail"]) == (413, "The file is over 1,073,741,824 bytes.")


async def test_a_chunked_file_is_refused_at_the_byte_past_the_limit(running_site):
    with watched(*running_site, seconds=60) as site:
        request = f"PUT {await new_campaign(site)}/file"
        opening = opening_of(site, request, "transfer-encoding: chunked") + "ffffffff\r\n"
        status, problem = await answer_to(site, opening, [*repeat(bytes(MIB), 1024), b"x"])
    assert (status, problem["detail"]) == (413, "The file is over 1,073,741,824 bytes.")


def workbook(change, changed_part=SHEET):
    """`change` gives the pieces of that part."""
    original, changed = io.BytesIO(), io.BytesIO()
    with xlsxwriter.Workbook(original) as book:
        book.add_worksheet().write_column(0, 0, ["fcm", "token"])
    with (
        zipfile.ZipFile(original) as old,
        zipfile.ZipFile(changed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new,
    ):
        for name in old.namelist():
            with new.open(name, "w") as part:
                part.writelines(
                    change(old.read(name)) if name == changed_part else [old.read(name)]
                )
    return changed.getvalue()


def padded(book, size, declared=None):
    """With a part that nothing reads and that is not packed, so that the whole seems less so."""
    file = io.BytesIO(book)
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("padding", bytes(size))
        archive.getinfo("padding").file_size = declared or size
    return file.getvalue()


def with_sheets(count):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        for _ in range(count):
            book.add_worksheet().write_column(0, 0, ["fcm", "token"])
    return file.getvalue()


def in_last_row(pieces):
    def change(xml):
        before, end, after = xml.rpartition(b"</row>")
        return [before, *pieces, end + after]

    return change


FILES = {
    "100 sheets": lambda: with_sheets(101),
    "is a header": lambda: ("\u0301" * 16_000 + "\u0316" * 16_000 + "\n").encode() * 50,
    "row 2 is over 1,048,576 characters": lambda: b"fcm\n" + b"x" * (MOST_GROWTH + MIB),
    "row 2 has a cell of more than 32,767": lambda: b"fcm\n" + b"x" * 32_768,
    "the limit is 100 times its size": lambda: workbook(in_last_row([b" " * MIB] * 30)),
    "unpacks to 1,073,7": lambda: padded(with_sheets(1), 11 * MIB, declared=1024 * MIB),
    "needs over 512 MiB of memory": lambda: padded(
        workbook(lambda xml: [xml, *[b" " * MIB] * 513], "xl/workbook.xml"), 6 * MIB
    ),
    "none of the first 50 rows": lambda: b"title\n" * 50 + b"fcm\ntoken\n",
    "more than 5,000,000 rows": lambda: workbook(
        lambda xml: [xml.replace(b'<row r="2"', b'<row r="%d"' % (MAX_ROWS + 1))]
    ),
    "a row or a text of over 4,194,304": lambda: workbook(in_last_row([b" " * MIB] * 5)),
}


async def checked(site, file):
    campaign = await new_campaign(site)
    assert (await site.http.put(f"{campaign}/file", content=file)).status_code == 202

    async def outcome():
        now = (await site.http.get(campaign)).json()
        return now["state"] != "checking" and now

    return await until(outcome, timeout=120)


@pytest.mark.parametrize("cause", FILES)
async def test_a_file_past_a_limit_is_invalid_with_the_cause(site, cause):
    outcome = await checked(site, FILES[cause]())
    assert outcome["state"] == "invalid"
    assert cause in outcome["problem"]


async def test_too_many_rows_of_text_are_refused_for_the_cost_of_reading_them(running_site):
    with watched(*running_site, seconds=30) as site:
        outcome = await checked(site, b"fcm\n" + b"token\n" * MAX_ROWS)
    assert outcome["problem"] == "the file has more than 5,000,000 rows; split it"


async def test_a_header_may_be_in_the_fiftieth_row(site):
    assert (await checked(site, b"title\n" * 49 + b"fcm\ntoken\n"))["state"] == "ready"


async def stalled_upload(site):
    """It has its slot, since the server has asked for its body."""
    request = f"PUT {await new_campaign(site)}/file"
    reader, writer = await asyncio.open_connection(site.http.base_url.host, site.http.base_url.port)
    writer.write(opening_of(site, request, "content-length: 9\r\nexpect: 100-continue").encode())
    assert (await reader.readline()).startswith(b"HTTP/1.1 100")
    return writer


async def test_a_fifth_upload_is_refused_until_one_of_four_ends(site):
    path = f"{await new_campaign(site)}/file"

    async def is_taken():
        return (await site.http.put(path, content="fcm\ntoken\n")).status_code == 202

    with ExitStack() as stack:
        four = [stack.enter_context(closing(await stalled_upload(site))) for _ in range(4)]
        fifth = await site.http.put(path, content="fcm\ntoken\n")
        assert (fifth.status_code, fifth.json().get("code")) == (503, "busy")
        four[0].close()
        await until(is_taken)


@pytest_asyncio.fixture(loop_scope="module")
async def site_in_this_process(tmp_path):
    """So that its times can be shortened."""
    async with open_site(tmp_path, start=False) as site:
        with listen(site.settings) as listener:
            async with open_platform(site.settings, listener, ["api"]) as platform:
                stop = asyncio.Event()
                serving = asyncio.create_task(platform.run(stop))
                yield site
                stop.set()
                await serving


@pytest.mark.parametrize("limit", ["_LONGEST_SILENCE", "_LONGEST_UPLOAD"])
async def test_an_upload_that_stalls_is_cut_short(site_in_this_process, monkeypatch, limit):
    site = site_in_this_process
    monkeypatch.setattr(uploads, limit, 0.1)
    opening = opening_of(site, f"PUT {await new_campaign(site)}/file", "content-length: 9")
    status, problem = await asyncio.wait_for(answer_to(site, opening, [b"fcm\n"]), 30)
    assert (status, problem["code"]) == (400, "upload_cut_short")


async def test_a_check_that_takes_too_long_says_so(site_in_this_process, monkeypatch):
    monkeypatch.setattr(uploads, "_LONGEST_CHECK", 0.01)
    outcome = await checked(site_in_this_process, b"fcm\ntoken\n")
    assert outcome["state"] == "invalid"
    assert outcome["problem"] == "the check took over an hour; split the file"
