"""The two files of a saved classifier (docs/reference/classifier-format.md), of any version."""

from __future__ import annotations

import hashlib
import json
import os
import secrets
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from layerbank.errors import LayerbankError
from layerbank.files import TEMPORARY, naming
from layerbank.messages import quoted, spell_layers
from layerbank.store.format import Derivation, current_model

FORMAT = "layerbank-classifier"
VERSION = 4
_DESCRIPTION = "classifier.json"
_WEIGHTS = "weights.safetensors"
_STORED_AS = {"word": "hidden", "pair": "contextual", "pooled:content": "content"}
_MODEL_NAMES = ("id", "label", "name", "revision")


@dataclass(frozen=True)
class Record:
    """What classifier.json says, in the terms of today's version."""

    probe: str
    model: dict[str, Any]  # its record in the store
    features: str  # the name of a feature set
    layers: tuple[int, ...]
    site: str
    derivations: tuple[Derivation, ...]  # [layer], if the site is derived
    context: str  # the name of the column, or ""
    conversations: bool
    label: str  # the column that it was trained on
    classes: tuple[str, ...]  # none for numbers
    training: dict[str, Any]  # no prediction depends on it

    @property
    def stored_features(self) -> tuple[str, ...]:
        """What it reads of a store: contextual, static, masked, pooled, content or hidden."""
        return tuple(dict.fromkeys(map(stored_as, self.features.split("+"))))

    @property
    def pairs(self) -> list[str]:
        """The parts of its feature set that compare two texts."""
        return [part for part in self.features.split("+") if part.startswith("pair")]

    @property
    def how_to_derive(self) -> str:
        """A sentence for a classifier at a derived site."""
        first = self.derivations[0]
        return (
            f"Use `layerbank store derive` or layerbank.store.derive to apply "
            f"{quoted(first.function)} to the {first.unit} vectors of the site {first.source} at "
            f"layers {spell_layers(self.layers)}, under the name {quoted(self.site)}."
        )


def stored_as(vector: str) -> str:
    """The store's feature behind one part of a feature set, such as `masked:first`."""
    vector = vector.replace("pair:", "pooled:")
    return _STORED_AS.get(vector, vector.partition(":")[0])


def check_destination(out: str | os.PathLike[str]) -> Path:
    """Only an empty folder, or one that holds a classifier and nothing else, may be replaced."""
    if "://" in str(out):
        raise LayerbankError(
            f"A classifier is saved to a local folder, not to {out}. Give another --out."
        )
    folder = Path(out).resolve()
    names = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
    is_classifier = names <= {_DESCRIPTION, _WEIGHTS} and names and _description(folder)
    if folder.is_file() or (names and not is_classifier):
        raise LayerbankError(
            f"{out} exists and is not a classifier, so it is left alone. Give another --out."
        )
    folder.parent.mkdir(parents=True, exist_ok=True)
    return folder


def write(out: str | os.PathLike[str], record: Record, weights: bytes) -> None:
    folder = check_destination(out)
    description = {"format": FORMAT, "version": VERSION, **asdict(record)}
    description["weights_sha256"] = hashlib.sha256(weights).hexdigest()
    description["checksum"] = _checksum(description)
    text = json.dumps(description, indent=1, ensure_ascii=False)
    # The two files change together, which `files.replacing` cannot do: the new folder is whole
    # before it takes the old one's place.
    hidden = f".{folder.name}.{secrets.token_hex(8)}"
    new, old = (folder.with_name(hidden + end) for end in (TEMPORARY, ".old"))
    try:
        with naming(folder):
            new.mkdir()
            (new / _WEIGHTS).write_bytes(weights)
            (new / _DESCRIPTION).write_text(text + "\n", "utf-8")
            if folder.exists():
                folder.rename(old)
            new.rename(folder)
    finally:
        if old.exists() and not folder.exists():
            old.rename(folder)
        for leftover in (new, old):
            shutil.rmtree(leftover, ignore_errors=True)


def read(location: str | os.PathLike[str]) -> tuple[Record, bytes]:
    """The record and the weights' file, both checked against their checksums."""
    folder = Path(location)
    if not (folder / _DESCRIPTION).is_file():
        raise LayerbankError(
            f"{location} is not a classifier: it has no {_DESCRIPTION}. "
            "Give the folder that `layerbank classify train` wrote."
        )
    description = _description(folder) or {}
    version = description.get("version")
    if isinstance(version, int) and version > VERSION:
        raise LayerbankError(
            f"{location} has classifier format {version}, and this layerbank reads up to "
            f"{VERSION}. Upgrade layerbank."
        )
    if description.get("checksum") != _checksum(description):
        raise damaged(folder / _DESCRIPTION)
    weights = (folder / _WEIGHTS).read_bytes() if (folder / _WEIGHTS).is_file() else b""
    if hashlib.sha256(weights).hexdigest() != description.get("weights_sha256"):
        raise damaged(folder / _WEIGHTS)
    try:
        return _record(description if version == VERSION else _upgraded(description)), weights
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise damaged(location) from error


def _record(description: dict[str, Any]) -> Record:
    model = description["model"]
    return Record(
        probe=str(description["probe"]),
        model=model | {key: str(model[key]) for key in _MODEL_NAMES},
        features=str(description["features"]),
        layers=tuple(map(int, description["layers"])),
        site=str(description["site"]),
        derivations=tuple(map(Derivation.parse, description["derivations"])),
        context=str(description["context"]),
        conversations=bool(description["conversations"]),
        label=str(description["label"]),
        classes=tuple(map(str, description["classes"])),
        training=dict(description["training"]),
    )


def _upgraded(old: dict[str, Any]) -> dict[str, Any]:
    """A description of versions 1 to 3 as version 4 has it. No other code knows of them."""
    new = {"site": "hidden", "derivations": [], "context": "", "conversations": False} | old
    new["model"] = current_model(old["model"])
    kinds = old["features"].split("+")
    new["features"] = "+".join("pooled:mean" if kind == "pooled" else kind for kind in kinds)
    ones = [1.0] * len(old["layers"])
    new["training"] = {"factors": ones, "lengths": ones} | old["training"]
    return new


def _description(folder: Path) -> dict[str, Any] | None:
    """The JSON file, if it is there and says that it describes a classifier."""
    try:
        description = json.loads((folder / _DESCRIPTION).read_bytes())
    except (FileNotFoundError, IsADirectoryError, ValueError, RecursionError):
        return None
    is_ours = isinstance(description, dict) and description.get("format") == FORMAT
    return description if is_ours else None


def _checksum(description: dict[str, Any]) -> str:
    rest = {key: value for key, value in description.items() if key != "checksum"}
    text = json.dumps(rest, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def damaged(path: str | os.PathLike[str]) -> LayerbankError:
    return LayerbankError(
        f"{path} is missing, damaged or altered. Copy the classifier again, or train it again."
    )
