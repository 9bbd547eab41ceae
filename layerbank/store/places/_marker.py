"""The file that makes a place a store, and says which format and back end it has."""

from __future__ import annotations

from typing import Any, NamedTuple

from layerbank.errors import DamagedStoreError, LayerbankError
from layerbank.store.format._records import BACKENDS, FORMAT, MARKER, check, decode, encode
from layerbank.store.places._files import Files


class Marker(NamedTuple):
    format: int
    backend: str


def read_marker(files: Files) -> Marker | None:
    data = files.read([MARKER]).get(MARKER)
    if data is None:
        return None

    def parse(record: Any) -> Marker:
        if record["format"] > FORMAT:
            raise LayerbankError(
                f"{files.location} has store format {record['format']}, and this release reads up to "
                f"{FORMAT}. Upgrade layerbank."
            )
        check(record["backend"] in BACKENDS, "unknown back end")
        return Marker(record["format"], record["backend"])

    try:
        return decode(files.name(MARKER), data, parse)
    except DamagedStoreError as error:
        raise DamagedStoreError(
            f"{files.name(MARKER)} is damaged, or this is not a store. That file holds only the "
            "format's version and the back end. To mend it, copy it from another store, then run "
            "`layerbank store verify --repair`."
        ) from error


def no_store(files: Files) -> LayerbankError:
    return LayerbankError(f"There is no store at {files.location}: it has no {MARKER}.")


def write_marker(files: Files, marker: Marker) -> None:
    files.write(MARKER, encode(marker._asdict()))


def raise_marker(files: Files, needed: int) -> None:
    """Call before each write of something that needs a format, so that older releases refuse the store.

    layerbank 1.0 takes an array that it does not know for damage, and its `verify --repair` deletes that.
    The marker is read anew each time: a process that was creating the store may just have written it.
    """
    if needed == 1:
        return
    marker = read_marker(files)
    if marker is None:
        raise LayerbankError(f"{files.name(MARKER)} was removed during this run. Run it again.")
    if marker.format < needed:
        write_marker(files, marker._replace(format=needed))


def read_backend(files: Files) -> str | None:
    """The back end that the store's marker names, or None if there is no marker."""
    marker = read_marker(files)
    return marker.backend if marker else None
