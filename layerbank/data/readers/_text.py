"""A file's bytes and text, within the limits."""

from __future__ import annotations

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from layerbank.data.raw import MAX_LINE_BYTES, MAX_ROWS, check_bytes
from layerbank.errors import LayerbankError

Block = list[tuple[int, str]]  # lines, each with its number


def read_bytes(path: Path, *, is_text: bool = False) -> bytes:
    """The file, unpacked. It is read in pieces, so as to stop as soon as it passes a limit."""
    check_bytes(str(path), path.stat().st_size)
    data = io.BytesIO()
    line_start = 0
    with path.open("rb") as file:
        is_packed = file.peek(2).startswith(b"\x1f\x8b")
        stream = gzip.GzipFile(fileobj=file) if is_packed else file
        try:
            while piece := stream.read(2**20):
                last_break = max(piece.rfind(b"\n"), piece.rfind(b"\r"))
                if last_break >= 0:
                    line_start = data.tell() + last_break + 1
                data.write(piece)
                check_bytes(str(path), data.tell())
                if is_text and data.tell() - line_start > MAX_LINE_BYTES:
                    raise LayerbankError(
                        f"{path} has a line longer than the limit of {MAX_LINE_BYTES // 2**20} MB. "
                        "Put each row on a line of its own."
                    )
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise LayerbankError(
                f"{path} is a damaged gzip file ({error}). Copy it again."
            ) from error
    return data.getvalue()


def read_text(path: Path, encoding: str | None) -> str:
    return decode(str(path), read_bytes(path, is_text=True), encoding)


def decode(source: str, data: bytes, encoding: str | None) -> str:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise LayerbankError(
            f"{source} is a workbook or an archive. Give --format excel, or unpack it."
        )
    # On the bytes, because decoding and splitting multiply the memory that they take.
    lines = max(data.count(b"\n"), data.count(b"\r"))
    if lines > MAX_ROWS:
        raise LayerbankError(
            f"{source} has {lines:,} lines, and the limit is {MAX_ROWS:,}. "
            "Remove blank lines, or split it into several datasets."
        )
    encoding = encoding or json.detect_encoding(data)  # UTF-8, UTF-16 or UTF-32
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise LayerbankError(
            f"--encoding {encoding}: no such encoding. Try cp1252 or utf-16."
        ) from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise LayerbankError(
            f"{source}, line {line}: the text is not {encoding}. Name its encoding, such as "
            "--encoding cp1252 (Western Windows) or cp932 (Japanese Windows), or save it as UTF-8."
        ) from None


def split_lines(text: str) -> list[str]:
    # Not str.splitlines, which also breaks at characters that corpora have inside sentences.
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n").split("\n")


def split_blocks(text: str) -> Iterator[Block]:
    """The runs of lines between blank ones."""
    lines = enumerate(split_lines(text), 1)
    for is_filled, run in groupby(lines, key=lambda numbered: bool(numbered[1].strip())):
        if is_filled:
            # Files that were joined have a byte-order mark where each began.
            yield [(number, line.lstrip("\ufeff")) for number, line in run]
