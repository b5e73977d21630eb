"""Reading the lists that users bring, up to a limit."""

import gzip
import lzma
import zlib
from collections.abc import Iterator
from os import PathLike
from pathlib import Path

from peerpick.http.errors import InputError

StrPath = str | PathLike[str]


def read_bytes(path: StrPath, most_bytes: int) -> bytes:
    try:
        # apt lets a mirror list be compressed, and tells by the suffix.
        opener = {".gz": gzip.open, ".xz": lzma.open}.get(Path(path).suffix, open)
        with opener(path, "rb") as file:  # type: ignore[operator]
            data: bytes = file.read(most_bytes + 1)
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    if len(data) > most_bytes:
        raise InputError(f"{path} is over the limit of {most_bytes >> 20} MiB")
    return data


def read_lines(path: StrPath, most_bytes: int) -> Iterator[tuple[int, str]]:
    """The numbered lines that are neither blank nor comments."""
    try:
        text = read_bytes(path, most_bytes).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    for number, line in enumerate(text.splitlines(), 1):
        if (line := line.strip()) and not line.startswith("#"):
            yield number, line
