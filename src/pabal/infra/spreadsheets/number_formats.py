"""Displays a workbook's cell as Excel does under the cell's number format.

The xlfmt library does the rendering. It knows only English and differs from Excel in a few common
cases, so each format code is first rewritten, once, into one that it renders correctly. Where that
is not enough, the rewritten code emits a private-use marker that is resolved in the output.
"""

import re
from decimal import Context, Decimal
from functools import lru_cache

from openpyxl.styles.numbers import BUILTIN_FORMATS
from xlfmt import format_value  # type: ignore[import-untyped]

from pabal.infra.spreadsheets.table import BadFile

MAX_FORMAT_LENGTH = 255
"""The most characters in a format code, as in Excel."""

_EXCEL_PRECISION = Context(prec=15)
_CANNOT_DISPLAY = "########"
_KOREAN_NAME, _OPTIONAL_DECIMALS, _END = "\ue000", "\ue001", "\ue002"

_TOKEN = re.compile(
    r'"[^"]*"?|[\\_*].|\[[^]]*\]?|general|am/pm|a/p|e[+-]|a{3,}|y+|m+|d+|h+|s+(?:\.0+)?|\.#|.',
    re.IGNORECASE | re.DOTALL,
)
_DATE_TOKEN = re.compile(r"am/pm|a/p|aaa|[ymdhs]|\[(h+|m+|s+)\]", re.IGNORECASE)
_LOCALE_TAG = re.compile(r"\[\$([^]-]*)-?([^]]*)\]")
_KOREAN_LOCALE = re.compile(r"\[\$-(ko|([0-9a-f]*0)?412\b)", re.IGNORECASE)
_CONDITION = re.compile(r"\[[<>=]")
_CONDITION_ON_SIGN = re.compile(r"\[(<=?-|(<|>=?)0\])")

_KOREAN_TOKENS = {
    "ddd": f'"{_KOREAN_NAME}"ddd"{_KOREAN_NAME}"',
    "dddd": f'"{_KOREAN_NAME}"ddd"{_KOREAN_NAME}요일"',
    "am/pm": f'"{_KOREAN_NAME}"AM/PM"{_KOREAN_NAME}"',
    "mmm": "m",
    "mmmm": 'm"월"',
}
_KOREAN_NAMES = {"AM": "오전", "PM": "오후"} | dict(
    zip(("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"), "월화수목금토일", strict=True)
)
_MARKED_NAME = re.compile(f"{_KOREAN_NAME}({'|'.join(_KOREAN_NAMES)}){_KOREAN_NAME}")

# For these, Excel follows the computer's regional settings, which the file does not record.
_SYSTEM_LONG_DATE = re.compile(r"\[\$-(f800|x-sysdate)\]", re.IGNORECASE)
_SYSTEM_TIME = re.compile(r"\[\$-(f400|x-systime)\]", re.IGNORECASE)
_BUILTIN: dict[int, str] = {
    **BUILTIN_FORMATS,
    **dict.fromkeys((14, *range(27, 37), *range(50, 59)), "yyyy-mm-dd"),
    22: "yyyy-mm-dd h:mm",
    32: "h:mm",
    33: "h:mm:ss",
    44: '"$"#,##0.00;"$"(#,##0.00);"$"-',  # openpyxl's copy lacks its semicolons.
    47: "mm:ss.0",
}
_BUILTIN_IN_KOREA = _BUILTIN | {
    **dict.fromkeys((27, 36, 50, 57), 'yyyy"年" mm"月" dd"日"'),
    **dict.fromkeys((28, 29, 51, 54, 58), "mm-dd"),
    **dict.fromkeys((37, 38), "#,##0"),
    **dict.fromkeys((39, 40), "#,##0.00"),
    30: "mm-dd-yy",
    31: 'yyyy"년" mm"월" dd"일"',
    32: 'h"시" mm"분"',
    33: 'h"시" mm"분" ss"초"',
}


def builtin_format_codes(region: str) -> dict[int, str]:
    """Return the format codes that a workbook refers to by id alone, as Excel has them there."""
    return dict(_BUILTIN_IN_KOREA if region == "KR" else _BUILTIN)


class NumberFormat:
    """A format code, prepared once for all the cells that use it."""

    def __init__(
        self, code: str, region: str, date1904: bool = False, iso_dates: bool = False
    ) -> None:
        if len(code) > MAX_FORMAT_LENGTH:
            raise BadFile(f"a cell's number format is over {MAX_FORMAT_LENGTH} characters long")
        self._is_iso = iso_dates and any(token[0] in "yYdD" for token in _split_sections(code)[0])
        if self._is_iso:
            code = "yyyy-mm-dd hh:mm:ss"
        elif region == "KR" and _SYSTEM_LONG_DATE.match(code):
            code = '[$-412]yyyy"년" m"월" d"일" dddd'
        elif region == "KR" and _SYSTEM_TIME.match(code):
            code = "[$-412]AM/PM h:mm:ss"
        sections = _split_sections(code)
        self._code = ";".join(map(_rewrite_section, sections))
        self._date1904 = date1904
        # Scientific notation would hide digits of a phone number or a coupon code.
        is_scientific = any(token.lower() in ("e+", "e-") for token in sections[0])
        self._is_general = is_scientific or self._code.lower() in ("general", "@", "")
        self._changes_text = self._code != "@" and ("@" in sections[-1] or len(sections) > 3)
        # xlfmt takes any format of several sections to write its own minus sign.
        self._loses_minus = bool(_CONDITION.search(code) and not _CONDITION_ON_SIGN.search(code))
        self._depends_on_value = bool(_CONDITION.search(code)) or _END in self._code
        self._templates: dict[int, str | None] = {}

    def display_text(self, text: str) -> str:
        """Return a text cell as displayed, for example under `@"님"`."""
        return str(format_value(text, self._code)) if self._changes_text else text

    def display_number(self, stored: str) -> str:
        """Return a number or date as displayed, given the digits that the workbook stores."""
        is_whole = stored.isdecimal() and stored[0] != "0" and len(stored) <= _EXCEL_PRECISION.prec
        if is_whole and not self._depends_on_value:
            if len(stored) not in self._templates:
                self._templates[len(stored)] = self._whole_number_template(len(stored))
            if template := self._templates[len(stored)]:
                return template.format(*stored)
        return _render_cached(self, stored) if len(stored) < 32 else self._render(stored)

    def _whole_number_template(self, digits: int) -> str | None:
        """Return a `str.format` template, such as "{},{}{}{}원", for numbers of so many digits.

        Filling it is many times faster than xlfmt. It is learned from how 11...1 and 77...7 are
        displayed, and is None if the format does more than place digits, such as scaling them.
        """
        ones, sevens = self._render("1" * digits), self._render("7" * digits)
        pairs = list(zip(ones, sevens, strict=False))
        if len(ones) != len(sevens) or [p for p in pairs if p[0] != p[1]] != [("1", "7")] * digits:
            return None
        return "".join("{}" if a != b else a * 2 if a in "{}" else a for a, b in pairs)

    def _render(self, stored: str) -> str:
        number = _EXCEL_PRECISION.create_decimal(stored).normalize()
        if number.adjusted() >= _EXCEL_PRECISION.prec:
            return f"{number:.5E}"  # Its last digits are lost, which `repair_cell` will report.
        if self._is_general and number == number.to_integral_value():
            return f"{number:f}"  # Excel would switch to 8.21E+11 from twelve digits on.
        try:
            text = self._render_with_library(number)
        except (ArithmeticError, LookupError, ValueError):  # Such as a date after the year 9999.
            return _CANNOT_DISPLAY
        if self._is_iso:
            return text.removesuffix(" 00:00:00")
        has_sign = "-" in text or "(" in text
        return f"-{text}" if self._loses_minus and number < 0 and not has_sign else text

    def _render_with_library(self, number: Decimal) -> str:
        code = "General" if self._is_general else self._code
        text = str(format_value(number, code, self._date1904)).partition(_END)[0]
        text = text.replace(f".{_OPTIONAL_DECIMALS} ", "").replace(_OPTIONAL_DECIMALS, "")
        return _MARKED_NAME.sub(lambda name: _KOREAN_NAMES[name[1]], text).strip()


_render_cached = lru_cache(4096)(NumberFormat._render)
"""Most lists repeat a few dates and prices, and xlfmt parses the code again at every call."""


def _split_sections(code: str) -> list[list[str]]:
    """Return the tokens of each section: positive, negative, zero and text."""
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(code):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return sections


def _rewrite_section(tokens: list[str]) -> str:
    if not any(map(_DATE_TOKEN.match, tokens)):
        return "".join(map(_rewrite_number_token, tokens))
    is_korean = any(map(_KOREAN_LOCALE.match, tokens))
    code = "".join(_rewrite_date_token(token, is_korean) for token in tokens)
    # Excel shows 9:30:45 as 9:30, but xlfmt rounds to the smallest unit in the code. So seconds
    # are added, to be cut off again. The day keeps a month before them from becoming minutes.
    return f'{code}"{_END}"ds'


def _rewrite_number_token(token: str) -> str:
    if tag := _LOCALE_TAG.fullmatch(token):  # xlfmt shows "$" for a tag that has no currency.
        return f'"{tag[1]}"' if tag[1] else ""
    if token == ".#":  # xlfmt drops the unit of `0.#"kg"` when no decimal is shown.
        return f'."{_OPTIONAL_DECIMALS}"?'
    return token


def _rewrite_date_token(token: str, is_korean: bool) -> str:
    lower = token.lower()
    if lower.startswith("aaa"):  # Korean Excel's own code for the weekday.
        return _KOREAN_TOKENS["ddd" if lower == "aaa" else "dddd"]
    if token in (".", "0"):  # xlfmt drops these, as in `yyyy.mm.dd`.
        return f"\\{token}"
    return _KOREAN_TOKENS.get(lower, token) if is_korean else token
