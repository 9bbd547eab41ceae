"""From a model's name to its files, with no loading, and no network if the store knows it."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from layerbank.errors import LayerbankError
from layerbank.extract.models.hub import has_file, is_absent, is_offline, loading
from layerbank.files import cache_folder, replacing
from layerbank.options import Loading
from layerbank.store.format import Pin, digest, marks

# A fix that changes a model's values gives it a new recipe, and so a new id: see `identity`.
RECIPES = (2, 1)

_ADAPTER = "adapter_config.json"
_FULL_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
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
    base: Source | None = None  # of a LoRA adapter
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
        base = self.base.revision if self.base else ""
        extras = filter(None, (marks(self.framing), self.template, base))
        return digest([*weights, self.recipe, *extras])

    @property
    def weights(self) -> Source:
        """The checkpoint that has the configuration and the full weights."""
        return self.base or self

    @property
    def pins(self) -> list[Pin]:
        """The commits that its hub names resolved to."""
        own = Pin(self.spelt, self.revision, self.base.spelt if self.base else "")
        return ([] if self.local else [own]) + (self.base.pins if self.base else [])

    @property
    def hub_options(self) -> dict[str, Any]:
        if self.local:
            return {}
        return {"revision": self.revision, "local_files_only": is_offline(self.path)}

    @property
    def loading_options(self) -> dict[str, Any]:
        return {"trust_remote_code": self.options.trust_remote_code, **self.hub_options}


def resolve(model: str | os.PathLike[str], pins: Mapping[str, Pin], options: Loading) -> Source:
    source, base = _find(os.fspath(model), pins, options)
    if base:
        try:
            source = replace(source, base=_find(base, pins, options)[0])
        except LayerbankError as error:
            raise LayerbankError(f"{source.spelt} is an adapter for {base}. {error}") from error
    has_two_codes = options.trust_remote_code and _has_two_codes(source.weights)
    return replace(source, template=_hash_templates(source), remote_code=has_two_codes)


def check_same_here(source: Source) -> None:
    """On a worker, whose files at the client's path may be other ones."""
    for part in (source, source.base):
        if part is None or not part.local:
            continue
        folder = Path(part.path)
        if not folder.is_dir():
            found = "no such model"
        elif _hash_folder(folder.resolve()) != part.revision:
            found = "other files"
        elif _hash_templates(source) != source.template:
            found = "another chat template"
        else:
            continue
        raise LayerbankError(
            f"This machine does not have the run's model at {part.path}: it finds {found} there. "
            "Give every worker the same model files."
        )


def check_adapter(source: Source) -> None:
    """Refuse an adapter that cannot be run, or that may be in the weights already."""
    if file_of(source.weights, _ADAPTER):
        raise LayerbankError(
            f"{source.weights.spelt} has both full weights and an adapter ({_ADAPTER}), which may "
            "be merged into them already. Give a folder with only the weights, or only the adapter."
        )
    if source.base and not find_spec("peft"):
        raise LayerbankError(
            f"{source.spelt} is an adapter for {source.base.spelt}. To run it, install peft: "
            "`pip install peft`."
        )
    if source.base and source.options.random_weights is not None:
        raise LayerbankError(
            f"{source.spelt} is an adapter. For --random-weights, give -m {source.base.spelt}."
        )


def file_of(source: Source, name: str) -> str | None:
    """The path of one of a model's optional files, if it has that file."""
    from transformers.utils import cached_file

    return cached_file(
        source.path, name, _raise_exceptions_for_missing_entries=False, **source.hub_options
    )


def _has_two_codes(source: Source) -> bool:
    """Whether the model runs both with and without its own code, which may give other values."""
    from transformers import CONFIG_MAPPING, PretrainedConfig
    from transformers.models.auto.tokenization_auto import get_tokenizer_config

    with loading(source.spelt):
        config = PretrainedConfig.get_config_dict(source.path, **source.loading_options)[0]
        tokenizer = get_tokenizer_config(source.path, **source.loading_options)
    return config.get("model_type") in CONFIG_MAPPING and "auto_map" in config | tokenizer


def _find(spelt: str, pins: Mapping[str, Pin], options: Loading) -> tuple[Source, str]:
    """The folder or repository, and the name of its base model if it holds only an adapter."""
    folder = Path(os.path.expanduser(spelt))
    has_adapter = (folder / _ADAPTER).is_file()
    if not has_adapter and not (folder / "config.json").is_file():
        name = _hub_name(spelt, folder)
        pin = pins.get(spelt) or _ask_hub(spelt)
        return Source(spelt, name, pin.revision, False, options), pin.base
    source = Source(spelt, os.path.abspath(folder), _hash_folder(folder.resolve()), True, options)
    if not has_adapter or any((folder / name).is_file() for name in _FULL_WEIGHTS):
        return source, ""
    return source, _base(spelt, folder / _ADAPTER)


def _base(spelt: str, config: Path) -> str:
    """The model that an adapter was trained on, as -m would name it."""
    with loading(spelt):
        settings = json.loads(config.read_bytes())
        name = settings.get("base_model_name_or_path")
        revision = settings.get("revision")
    if not name:
        raise LayerbankError(
            f"{spelt} is an adapter that names no base model. Put its name or path in {_ADAPTER}, "
            "as `base_model_name_or_path`."
        )
    return f"{name}@{revision}" if revision and not os.path.isdir(name) else name


def _hub_name(spelt: str, folder: Path) -> str:
    name = spelt.partition("@")[0]
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name) or folder.is_dir():
        raise LayerbankError(
            f"{spelt} is neither a Hugging Face model's name nor a folder with a config.json."
        )
    if Path(name).is_dir():
        raise LayerbankError(
            f"transformers would load the local folder {name} in place of the hub's {spelt}. "
            "Run this from another folder."
        )
    return name


def _ask_hub(spelt: str) -> Pin:
    from huggingface_hub import hf_hub_download

    name, _, tag = spelt.partition("@")

    def fetch(file: str, revision: str | None) -> Path:
        offline = is_offline(name)
        return Path(hf_hub_download(name, file, revision=revision, local_files_only=offline))

    with loading(spelt):
        try:
            commit = fetch("config.json", tag or None).parent.name
        except Exception as error:
            if not is_absent(error):
                raise
            commit = fetch(_ADAPTER, tag or None).parent.name
        has_adapter = has_file(name, commit, _ADAPTER)
        if not has_adapter or any(has_file(name, commit, file) for file in _FULL_WEIGHTS):
            return Pin(spelt, commit)
        return Pin(spelt, commit, _base(spelt, fetch(_ADAPTER, commit)))


def _hash_templates(source: Source) -> str:
    """Of the chat templates in its folders, if they are used."""
    templates = []
    for part in (source, source.base):
        if part and part.local and source.options.chat:
            folder = Path(part.path)
            templates += [path.read_bytes().hex() for path in sorted(folder.glob("*.jinja"))]
            for path in sorted(folder.glob("additional_chat_templates/*.jinja")):
                templates += [path.name, path.read_bytes().hex()]  # the name says when it applies
    return digest(templates) if templates else ""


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
