"""The filters that format numbers, money, dates and times for a locale, through Babel."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from decimal import ROUND_HALF_UP, Decimal, InvalidOperation, localcontext
from functools import lru_cache
from zoneinfo import ZoneInfo

from babel import Locale, UnknownLocaleError, dates, numbers

from pabal.templates.locales import LocaleSettings, fallback_tags

MOST_DIGITS = 20

_STYLES = "short", "medium", "long", "full"
_LONGEST_FORMAT = 100
_DIRECTIVE = re.compile(r"%-?[A-Za-z%]")
_NAMES = {"%A": "EEEE", "%a": "EEE", "%B": "MMMM", "%b": "MMM", "%p": "a"}
"""The `strftime` directives that print words, each with Babel's pattern for the same."""
_is_unix_time = re.compile(r"\d{9,11}(\.\d+)?").fullmatch
_is_currency = re.compile("[A-Z]{3}").fullmatch


def number(formats: LocaleSettings, value: object, digits: object = None) -> str:
    """Format a number with separators, and with exactly `digits` decimals if that is given."""
    if digits is not None and not (type(digits) is int and 0 <= digits <= MOST_DIGITS):
        raise ValueError(f"takes 0 to {MOST_DIGITS} decimals")
    return _number(_decimal(value), digits, _locale(formats.locale, formats.region))


def money(formats: LocaleSettings, value: object, currency: object = None) -> str:
    """Format an amount, by default in the currency of the installation's region."""
    code = _currency_of(formats.region) if currency is None else currency
    if not (isinstance(code, str) and _is_currency(code)):
        raise ValueError("takes a currency's code, such as 'KRW'")
    return _money(_decimal(value), str(code), _locale(formats.locale, formats.region))


def moment(kind: str, formats: LocaleSettings, value: object, style: object = None) -> str:
    """Format a `date`, a `time` or a `datetime`, in a named style or a `strftime` format."""
    if style is not None and not (
        isinstance(style, str)
        and len(style) <= _LONGEST_FORMAT
        and (style in _STYLES or _DIRECTIVE.search(style))
    ):
        raise ValueError(f"takes {', '.join(_STYLES)}, or a format such as '%Y-%m-%d'")
    local = _local_time(value, ZoneInfo(formats.time_zone))
    locale = _locale(formats.locale, formats.region)
    return _moment(kind, local, (formats.time_zone, local.fold), style and str(style), locale)


@lru_cache(4096)
def _number(value: Decimal, digits: int | None, locale: Locale) -> str:
    with localcontext(rounding=ROUND_HALF_UP, prec=3 * MOST_DIGITS):
        if digits is None:
            return numbers.format_decimal(value, locale=locale)
        whole = locale.decimal_formats[None].pattern.partition(".")[0]
        return numbers.format_decimal(value, f"{whole}.{'0' * digits}".rstrip("."), locale)


@lru_cache(4096)
def _money(value: Decimal, currency: str, locale: Locale) -> str:
    with localcontext(rounding=ROUND_HALF_UP):
        return numbers.format_currency(value, currency, locale=locale)


@lru_cache(4096)
def _moment(kind: str, local: datetime, _zone: object, style: str | None, locale: Locale) -> str:
    """`_zone` is for the cache, to which the same instant in two time zones is one key."""
    if style and style not in _STYLES:
        return _DIRECTIVE.sub(lambda found: _directive(found[0], local, locale), style)
    if kind == "date":
        return dates.format_date(local, style or "medium", locale)
    clock = dates.format_time(local, style or "short", locale=locale)
    if kind == "time":
        return clock
    day = dates.format_date(local, style or "medium", locale)
    joined = str(dates.get_datetime_format(style or "medium", locale))  # type: ignore[arg-type]
    return joined.replace("'", "").format(clock, day)


def _directive(directive: str, local: datetime, locale: Locale) -> str:
    if directive in _NAMES:
        return dates.format_datetime(local, _NAMES[directive], locale=locale)
    return str(int(local.timestamp())) if directive == "%s" else local.strftime(directive)


def _decimal(value: object) -> Decimal:
    if isinstance(value, str | int | float | Decimal):
        with suppress(InvalidOperation):
            parsed = Decimal(str(value)[:100])
            if parsed.is_finite() and abs(parsed.adjusted()) < MOST_DIGITS:
                return parsed
    raise ValueError(f"takes a number of up to {MOST_DIGITS} digits")


def _local_time(value: object, zone: ZoneInfo) -> datetime:
    """Return a time in the reader's zone. One with no offset is taken to be in it already."""
    if isinstance(value, datetime) or value in ("now", "today"):
        return datetime.now(zone).replace(microsecond=0)
    if isinstance(value, str | int | float):
        text = str(value)
        with suppress(ValueError, OverflowError, OSError):
            if _is_unix_time(text) or type(value) in (int, float):
                return datetime.fromtimestamp(float(text), UTC).astimezone(zone)
            parsed = datetime.fromisoformat(text)
            return parsed.astimezone(zone) if parsed.tzinfo else parsed.replace(tzinfo=zone)
    raise ValueError("takes a time such as 2030-01-31T09:00+09:00, a date, or Unix seconds")


@lru_cache(1024)
def _locale(tag: str | None, region: str) -> Locale:
    """Return the nearest locale that Babel knows, or else that of the region's main language."""
    for each in (*fallback_tags(tag), f"und-{region}"):
        with suppress(UnknownLocaleError, ValueError):
            return Locale.parse(each, sep="-")
    return Locale("en")


@lru_cache
def _currency_of(region: str) -> str | None:
    return next(iter(numbers.get_territory_currencies(region)), None)
