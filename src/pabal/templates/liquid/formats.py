"""The filters that format numbers, money, dates and times for a locale, through Babel."""

import re
from contextlib import suppress
from datetime import datetime
from decimal import ROUND_HALF_UP, Decimal, InvalidOperation, localcontext
from functools import lru_cache
from zoneinfo import ZoneInfo

from babel import Locale, UnknownLocaleError, dates, numbers

from pabal.templates.locales import LocaleSettings, fallback_tags

MOST_DIGITS = 20

_USUAL_DECIMALS = 3
_ALL_ONES = str.maketrans("023456789", "111111111")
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
    text = _rounded(value, _USUAL_DECIMALS if digits is None else digits)
    if digits is None:
        text = text.rstrip("0").removesuffix(".")
    return _laid_out(text, None, formats)


def money(formats: LocaleSettings, value: object, currency: object = None) -> str:
    """Format an amount, by default in the currency of the installation's region."""
    code = _currency_of(formats.region) if currency is None else currency
    if not (isinstance(code, str) and _is_currency(code)):
        raise ValueError("takes a currency's code, such as 'KRW'")
    return _laid_out(_rounded(value, _decimals_of(code)), str(code), formats)


def moment(kind: str, formats: LocaleSettings, value: object, style: object = None) -> str:
    """Format a `date`, a `time` or a `datetime`, in a named style or a `strftime` format."""
    if style is not None and not (
        isinstance(style, str)
        and len(style) <= _LONGEST_FORMAT
        and (style in _STYLES or _DIRECTIVE.search(style))
    ):
        raise ValueError(f"takes {', '.join(_STYLES)}, or a format such as '%Y-%m-%d'")
    local = _local_time(value, ZoneInfo(formats.time_zone))
    if style is None or style == "short":  # These show no seconds, so a minute is one cache entry.
        local = local.replace(second=0, microsecond=0)
    zone = formats.time_zone, local.fold
    return _moment(kind, local, zone, style and str(style), formats.locale, formats.region)


def _rounded(value: object, decimals: int) -> str:
    """Return a number in plain digits with so many decimals. Halves round up."""
    if type(value) is int and not decimals and abs(value) < 10**MOST_DIGITS:
        return str(value)
    with localcontext(rounding=ROUND_HALF_UP):
        return f"{_decimal(value):z.{decimals}f}"


def _laid_out(text: str, currency: str | None, formats: LocaleSettings) -> str:
    """Add a locale's separators, sign and currency symbol to a number in plain digits."""
    layout = _layout(text.translate(_ALL_ONES), currency, formats.locale, formats.region)
    return layout % tuple(text.lstrip("-").replace(".", ""))


@lru_cache(4096)
def _layout(ones: str, currency: str | None, tag: str | None, region: str) -> str:
    """Return how Babel writes a number such as `-1111.11`, with `%s` for each digit.

    Babel is slow, and amounts seldom repeat, but those of one length and sign all look alike.
    """
    locale, value = _locale(tag, region), Decimal(ones)
    with localcontext(prec=3 * MOST_DIGITS):
        if currency:
            text = numbers.format_currency(value, currency, locale=locale)
        else:
            text = numbers.format_decimal(value, locale=locale, decimal_quantization=False)
    return text.replace("%", "%%").replace("1", "%s")


@lru_cache(4096)
def _moment(
    kind: str, local: datetime, _zone: object, style: str | None, tag: str | None, region: str
) -> str:
    """`_zone` is for the cache, to which the same instant in two time zones is one key."""
    locale = _locale(tag, region)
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
        try:
            if type(value) in (int, float) or _is_unix_time(str(value)):
                return datetime.fromtimestamp(float(value), zone)
            parsed = datetime.fromisoformat(str(value))
            return parsed.astimezone(zone) if parsed.tzinfo else parsed.replace(tzinfo=zone)
        except (ValueError, OverflowError, OSError):
            pass
    raise ValueError("takes a time such as 2030-01-31T09:00+09:00, a date, or Unix seconds")


@lru_cache(1024)
def _locale(tag: str | None, region: str) -> Locale:
    """Return the nearest locale that Babel knows, or else that of the region's main language."""
    for each in (*fallback_tags(tag), f"und-{region}"):
        with suppress(UnknownLocaleError, ValueError):
            return Locale.parse(each, sep="-")
    return Locale("en")


_decimals_of = lru_cache(1024)(numbers.get_currency_precision)


@lru_cache
def _currency_of(region: str) -> str | None:
    return next(iter(numbers.get_territory_currencies(region)), None)
