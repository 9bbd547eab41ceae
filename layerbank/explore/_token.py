"""The token in the page's address, which keeps other users of the machine out."""

from __future__ import annotations

import html
import logging
import os
import re
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from layerbank.files import cache_folder

_TOKEN_BYTES = 24

log = logging.getLogger(__name__)


def user_token() -> str:
    """The same for a user from one run to the next, so that bookmarks keep working."""
    # Users can share a cache folder. Windows has no user ids, and gives each user a private one.
    user = os.getuid() if os.name == "posix" else 0
    path = cache_folder() / f"explorer-token-{user}"
    token = secrets.token_hex(_TOKEN_BYTES)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            if saved := _read_if_private(path, user):
                return saved
            path.unlink()
        with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(token)
    except OSError as error:
        log.warning("The address's token cannot be saved, so it lasts for this run: %s", error)
    return token


def _read_if_private(path: Path, user: int) -> str | None:
    """The saved token, unless someone else could have read or chosen it."""
    with path.open(errors="replace") as file:
        found = os.fstat(file.fileno())
        token = file.read()
    if os.name == "posix" and (found.st_uid != user or found.st_mode & 0o077):
        return None
    return token if re.fullmatch(f"[0-9a-f]{{{2 * _TOKEN_BYTES}}}", token) else None


@contextmanager
def launch_page(address: str) -> Iterator[str]:
    """The URL of a private file that leads to `address`.

    A browser is started with that, since every user can read a program's arguments.
    """
    link = html.escape(address)
    with tempfile.TemporaryDirectory(prefix="layerbank-") as folder:
        page = Path(folder, "explore.html")
        page.write_text(
            f'<!doctype html><meta http-equiv="refresh" content="0; url={link}">'
            f'<a href="{link}">Open the explorer</a>'
        )
        yield page.as_uri()
