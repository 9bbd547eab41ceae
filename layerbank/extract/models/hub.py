"""Talking to the Hugging Face hub and to transformers, and explaining their failures."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from layerbank.errors import LayerbankError


def is_offline(name: str) -> bool:
    """Asked once a minute, since the hub's client would retry for minutes on each optional file."""
    return _hub_is_silent(name, int(time.monotonic() // 60))


@lru_cache(maxsize=8)
def _hub_is_silent(name: str, minute: int) -> bool:
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(name, "config.json"))
    except Exception as error:  # the HTTP library's errors, which differ between the hub's versions
        return _status(error) is None
    return False


def _status(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def has_file(name: str, commit: str, file: str) -> bool:
    from huggingface_hub import file_exists, try_to_load_from_cache

    cached = try_to_load_from_cache(name, file, revision=commit)
    if cached is not None or is_offline(name):
        return isinstance(cached, str)
    try:
        return file_exists(name, file, revision=commit)
    except Exception as error:
        if not is_absent(error):
            raise
        return False


def is_absent(error: Exception) -> bool:
    """A mirror of the hub may answer with a bare 404."""
    from huggingface_hub.errors import EntryNotFoundError

    return isinstance(error, EntryNotFoundError) or _status(error) == 404


@contextmanager
def loading(spelt: str) -> Iterator[None]:
    """Keep the hub and transformers quiet, and turn their failures into one sentence."""
    import logging

    from huggingface_hub.utils import (
        are_progress_bars_disabled,
        disable_progress_bars,
        enable_progress_bars,
    )

    logs = {log: log.level for log in map(logging.getLogger, ("transformers", "huggingface_hub"))}
    had_bars = not are_progress_bars_disabled()
    for log in logs:
        log.setLevel(logging.ERROR)
    # A first download of large weights deserves its bar, but only a person at a terminal sees it.
    if had_bars and not os.isatty(2):
        disable_progress_bars()
    try:
        yield
    except (LayerbankError, MemoryError):
        raise
    except Exception as error:  # each file format and model class fails in its own way
        raise LayerbankError(_explain(spelt, error)) from error
    finally:
        for log, level in logs.items():
            log.setLevel(level)
        if had_bars and not os.isatty(2):
            enable_progress_bars()


def _reads_sentencepiece() -> bool:
    from transformers.utils import is_protobuf_available, is_sentencepiece_available

    return is_sentencepiece_available() and is_protobuf_available()


def _explain(spelt: str, error: BaseException) -> str:
    from huggingface_hub import errors

    causes: list[BaseException] = [error]
    while causes[-1].__cause__:
        causes.append(causes[-1].__cause__)

    def caused_by(kind: type[BaseException]) -> bool:
        return any(isinstance(cause, kind) for cause in causes)

    if caused_by(errors.GatedRepoError):
        return (
            f"{spelt} is gated: accept its terms on huggingface.co, then sign in with `hf auth "
            "login`."
        )
    if caused_by(errors.RevisionNotFoundError):
        return (
            f"The hub has no such revision as {spelt}; after the @, give a branch, a tag or a "
            "commit."
        )
    if set(map(_status, causes)) & {401, 403, 404}:
        return (
            f"{spelt} is neither a local folder nor a transformers model that you can reach on "
            "the hub; check its spelling, or run `hf auth login` if it is private."
        )
    if caused_by(errors.LocalEntryNotFoundError):
        return (
            f"{spelt} is not in the Hugging Face cache, and the hub cannot be reached to fetch it."
        )
    if "trust_remote_code" in str(error):
        return (
            f"{spelt} needs to run its own Python code; read that code, then pass "
            "--trust-remote-code."
        )
    # When it cannot read a SentencePiece file, transformers tries tiktoken, and reports only that
    # failure.
    if (
        re.search("sentencepiece|tiktoken|protobuf", str(error), re.IGNORECASE)
        and not _reads_sentencepiece()
    ):
        return (
            f"{spelt} has a tokenizer file that needs more packages. For SentencePiece, the usual "
            "kind, run `pip install sentencepiece protobuf`."
        )
    return f"{spelt} cannot be loaded: {' '.join(str(error).split())[:400]}"
