"""Values that the settings take from files, as in `api_secret = { from_file = "secret.txt" }`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pabal.domain.messages import InvalidField

MAX_VALUE_BYTES = 64 * 1024


def read_value_files(table: dict[str, Any], locate: Callable[[str], Path], under: str = "") -> None:
    """Replace each `{ from_file = PATH }` with that file's text. Raises `InvalidField`."""
    for key, value in table.items():
        match value:
            case {"from_file": str(path), **rest} if not rest:
                table[key] = _read(under + key, locate(path))
            case dict():
                read_value_files(value, locate, f"{under}{key}.")


def _read(setting: str, path: Path) -> str:
    # The path is not quoted, since a secret is easily pasted in its place.
    try:
        with path.open("rb") as file:
            content = file.read(MAX_VALUE_BYTES + 1)
    except OSError as error:
        raise InvalidField(setting, f"cannot read its from_file: {error.strerror}") from None
    except ValueError:
        raise InvalidField(setting, "its from_file is not a path") from None
    if len(content) > MAX_VALUE_BYTES:
        raise InvalidField(setting, f"its from_file is over {MAX_VALUE_BYTES:,} bytes")
    try:
        text = content.decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise InvalidField(setting, "its from_file is not UTF-8 text") from None
    if not text:
        raise InvalidField(setting, "its from_file is empty")
    return text
