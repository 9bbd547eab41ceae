"""Keeping the secrets of a URL out of messages, logs and files."""

from __future__ import annotations

import re
from urllib.parse import unquote

_HIDDEN = "***"
# A name without a password is often an access token.
_CREDENTIALS = re.compile(r"(?<=://)(?P<user>[^\s/?#:]*:)?(?P<secret>[^\s/?#]*)(?=@)")
# A password with a raw space, /, ? or #. Digits alone after the colon are a port.
_UNESCAPED = re.compile(
    r"(?<=://)(?P<user>[^\s/?#:@\[]*:)(?![\s:]|\d+[/?#\s:.,;)'\"])[^@\n /?#]*[ /?#][^@\n]*(?=@)"
)
# A signed address has its secret in the query.
_QUERY = re.compile(r"(?P<address>://[^\s?]*\?)[^\s#'\"]*=[^\s#'\"]*[^\s#'\".,:;)]")


def without_secrets(text: str) -> str:
    """`text`, with *** for the password and the query of each URL in it."""
    text = _CREDENTIALS.sub(rf"\g<user>{_HIDDEN}", text)
    text = _UNESCAPED.sub(rf"\g<user>{_HIDDEN}", text)
    return _QUERY.sub(rf"\g<address>{_HIDDEN}", text)


def without_password_of(url: str, text: str) -> str:
    """`text` without the password of `url`, which another library may quote by itself."""
    found = _CREDENTIALS.search(url)
    if found and found["secret"]:
        for spelling in (found["secret"], unquote(found["secret"])):
            text = text.replace(spelling, _HIDDEN)
    return text


def has_unescaped_password(url: str) -> bool:
    """Whether a parser would take a part of the password for the host or the path."""
    return not _CREDENTIALS.search(url) and bool(_UNESCAPED.search(url))
