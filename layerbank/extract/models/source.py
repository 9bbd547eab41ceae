"""From a model's name to its identity, with no loading, and no network if the store knows the name."""

from __future__ import annotations

import hashlib
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path
from typing import Any

from layerbank.errors import LayerbankError
from layerbank.files import cache_folder, replacing
from layerbank.options import Loading
from layerbank.store.format import Pin, digest, marks

# A fix that changes a model's values gives it a new recipe, and so a new id: see `identity`.
RECIPES = (2, 1)

# What a trainer leaves beside a model, and transformers does not read.
_NOT_THE_MODEL = re.compile(
    r"\..*|(optimizer|scheduler|scaler|rng_state|train|eval_|all_results).*"
)
_MODEL_SUFFIXES = (
    ".safetensors",
    ".bin",
    ".json",
    ".txt",
    ".model",
    ".spm",
    ".codes",
    ".tiktoken",
    ".py",
)


class Start(Enum):
    """What is done about the start token."""

    AS_IT_IS = auto()  # the tokenizer or the template decides
    ADDED = auto()
    LEFT_OUT = auto()


@dataclass(frozen=True)
class Source:
    """All that a worker needs to load exactly this model."""

    spelt: str  # as the user gave it
    path: str  # a hub name, or an absolute folder
    revision: str
    local: bool
    options: Loading
    template: str = ""  # with --chat, the hash of a folder's templates, which `revision` leaves out
    remote_code: bool = False  # whether its own code runs in place of code that transformers has
    with_head: bool = False
    # These depend on the tokenizer and the store, and `identity` settles them.
    is_settled: bool = False
    start: Start = Start.AS_IT_IS
    recipe: int = 1
    legacy: bool = False  # as in ModelInfo

    @property
    def name(self) -> str:
        return Path(self.path).name if self.local else self.path

    @property
    def tag(self) -> str:
        return "" if self.local else self.spelt.partition("@")[2]

    @property
    def framing(self) -> dict[str, Any]:
        """The fields of the model's record that are in `format.FRAMING`."""
        return {
            "bos": self.start == Start.ADDED,
            "no_bos": self.start == Start.LEFT_OUT,
            "chat": self.options.chat,
            "special_tokens": self.options.special_tokens,
            "pair": self.options.pair,
            "window": self.options.window or 0,
            "remote_code": self.remote_code,
        }

    @property
    def id(self) -> str:
        weights = [self.revision, self.options.precision, self.options.random_weights]
        extras = filter(None, (marks(self.framing), self.template))
        return digest([*weights, self.recipe, *extras])

    @property
    def loading_options(self) -> dict[str, Any]:
        hub = (
            {}
            if self.local
            else {"revision": self.revision, "local_files_only": _is_offline(self.path)}
        )
        return {"trust_remote_code": self.options.trust_remote_code, **hub}


def resolve(model: str | os.PathLike[str], pins: Mapping[str, Pin], options: Loading) -> Source:
    source = _find(os.fspath(model), pins, options)
    return replace(source, remote_code=options.trust_remote_code and _has_two_codes(source))


def check_same_here(source: Source) -> None:
    """On a worker, whose files at the client's path may be other ones."""
    try:
        here = _find(source.path, {source.path: Pin(source.path, source.revision)}, source.options)
    except LayerbankError:
        here = None
    if here is None or (here.revision, here.template) != (source.revision, source.template):
        raise LayerbankError(
            f"This machine does not have the run's model at {source.path}: it finds "
            f"{'other files' if here else 'no such model'} there. Give every worker the same model files."
        )


def _has_two_codes(source: Source) -> bool:
    """Whether the model runs both with and without its own code, which may give other values."""
    from transformers import CONFIG_MAPPING, PretrainedConfig
    from transformers.models.auto.tokenization_auto import get_tokenizer_config

    with loading(source.spelt):
        config = PretrainedConfig.get_config_dict(source.path, **source.loading_options)[0]
        tokenizer = get_tokenizer_config(source.path, **source.loading_options)
    return config.get("model_type") in CONFIG_MAPPING and "auto_map" in config | tokenizer


def _find(spelt: str, pins: Mapping[str, Pin], options: Loading) -> Source:
    folder = Path(os.path.expanduser(spelt))
    if (folder / "config.json").is_file():
        templates = [
            path.read_bytes().hex() for path in sorted(folder.glob("*.jinja")) if options.chat
        ]
        revision, template = _hash_folder(folder.resolve()), digest(templates) if templates else ""
        return Source(spelt, os.path.abspath(folder), revision, True, options, template)
    name, _, revision = spelt.partition("@")
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name) or folder.is_dir():
        raise LayerbankError(
            f"-m {spelt} is neither a Hugging Face model's name nor a folder with a config.json."
        )
    if Path(name).is_dir():  # transformers would load it in place of the hub's revision
        raise LayerbankError(
            f"transformers would load the local folder {name} in place of the hub's {spelt}. "
            "Run this from another folder."
        )
    commit = pins[spelt].revision if spelt in pins else _hub_commit(spelt, name, revision or None)
    return Source(spelt, name, commit, False, options)


def _hub_commit(spelt: str, name: str, revision: str | None) -> str:
    from huggingface_hub import hf_hub_download

    with loading(spelt):
        config = hf_hub_download(
            name, "config.json", revision=revision, local_files_only=_is_offline(name)
        )
    return Path(config).parent.name


def _is_offline(name: str) -> bool:
    """Asked once a minute. Left to itself, the hub's client retries for minutes on each optional file."""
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


def _hash_folder(folder: Path) -> str:
    """Remembered by size and times, since weights can take minutes to read."""
    paths = sorted(
        path
        for path in folder.iterdir()
        if path.is_file()
        and path.suffix in _MODEL_SUFFIXES
        and not _NOT_THE_MODEL.fullmatch(path.name)
    )
    # The change time too: `cp -p` and rsync restore the modification time.
    stamps = [(str(p), (s := p.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for p in paths]
    entry = cache_folder() / "model-hashes" / digest(stamps)
    with suppress(OSError):
        if len(remembered := entry.read_text()) == 32:
            return remembered
    hashes = {}
    for path in paths:
        with path.open("rb") as file:
            hashes[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    with suppress(OSError):  # a read-only home folder costs only time
        entry.parent.mkdir(parents=True, exist_ok=True)
        with replacing(entry) as partial:
            partial.write_text(digest(hashes))
    return digest(hashes)


@contextmanager
def loading(spelt: str) -> Iterator[None]:
    """Keep the hub's and transformers' chatter off the screen, and turn their failures into one sentence."""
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
        return f"{spelt} is gated: accept its terms on huggingface.co, then sign in with `hf auth login`."
    if caused_by(errors.RevisionNotFoundError):
        return f"The hub has no such revision as {spelt}; after the @, give a branch, a tag or a commit."
    if set(map(_status, causes)) & {401, 403, 404}:
        return (
            f"{spelt} is neither a local folder nor a transformers model that you can reach on the hub; "
            "check its spelling, or run `hf auth login` if it is private."
        )
    if caused_by(errors.LocalEntryNotFoundError):
        return (
            f"{spelt} is not in the Hugging Face cache, and the hub cannot be reached to fetch it."
        )
    if "trust_remote_code" in str(error):
        return f"{spelt} needs to run its own Python code; read that code, then pass --trust-remote-code."
    # When it cannot read a SentencePiece file, transformers tries tiktoken, and reports only that failure.
    if (
        re.search("sentencepiece|tiktoken|protobuf", str(error), re.IGNORECASE)
        and not _reads_sentencepiece()
    ):
        return (
            f"{spelt} has a tokenizer file that needs more packages. For SentencePiece, the usual kind, run "
            "`pip install sentencepiece protobuf`."
        )
    return f"{spelt} cannot be loaded: {' '.join(str(error).split())[:400]}"
