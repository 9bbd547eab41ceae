"""A model's record, and the id and the label that are made from it."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from layerbank.errors import LayerbankError
from layerbank.store.format._earlier import current_model
from layerbank.store.format._features import FEATURES, HIDDEN
from layerbank.store.format._records import (
    MAX_DEPTH,
    MAX_WIDTH,
    check,
    check_ids,
    check_range,
    known_fields,
    model_path,
    parse_layers,
)

# The settings besides the weights that make a model another one. Ids depend on their order.
FRAMING = ("bos", "no_bos", "chat", "special_tokens", "pair", "window", "remote_code")


@dataclass(frozen=True)
class ModelInfo:
    """A model with the settings that affect its values."""

    id: str  # the same in every store for the same weights and settings
    label: str  # unique in its store. It is printed and looked up, never parsed.
    name: str
    revision: str  # the hub commit, or the hash of a local folder
    local: bool
    precision: str
    random_weights: int | None
    recipe: int  # above 1 where a fix changed this model's values
    architecture: str
    depth: int  # layers are 0 to depth
    width: int
    static_width: int  # differs from width where embeddings are factorised
    heads: int
    causal: bool
    has_mask: bool
    has_pad: bool
    fingerprint: float  # a sum over a sample of the weights
    versions: Mapping[str, str]
    # With sliding windows: for each layer from 1, the tokens that a query sees to a side, or None
    # for all.
    reach: tuple[int | None, ...] = ()
    without_attention: tuple[int, ...] = ()  # layers of a hybrid or recurrent model
    tag: str = ""  # the revision as it was typed after the @, such as "step1000"
    step: int | None = None  # of training, if the tag or the name gives it
    training: str = ""  # with a step, the name that it shares with its other checkpoints
    training_id: str = ""  # for a local checkpoint, a hash of the path to the folder above it
    base: str = ""  # for a LoRA adapter, the model that it was merged into
    base_revision: str = ""
    dequantized: str = ""  # the checkpoint's quantization, such as "fp8", which was undone

    own_start: bool = False  # the tokenizer or its template puts a start token first
    bos: bool = False  # layerbank put the start token first
    no_bos: bool = False  # there is a start token, and --no-bos left it out
    chat: bool = False  # these four are options of `extract`
    special_tokens: bool = False
    pair: bool = False
    window: int = 0
    remote_code: bool = False  # its own code ran in place of code that transformers has
    # What the chat template puts before a first message of the user, such as a system prompt.
    chat_opening: str = ""

    # From before 2.0, when `own_start` was not recorded, and a start token that the text's vectors
    # lacked was put in front for scoring.
    legacy: bool = False
    formerly: str = ""  # the id of the legacy model that has the same vectors, if that is another

    def __hash__(self) -> int:
        return hash(self.id)

    def width_of(self, feature: str) -> int:
        """The length of the last axis of a feature's arrays."""
        return FEATURES.get(feature, HIDDEN).width(self)

    @property
    def convention(self) -> str:
        """How texts were framed, in a few words for a report."""
        if self.chat:
            opening = "start token, then chat template" if self.bos else "chat template"
        elif not self.causal:
            opening = "the tokenizer's special tokens"
        elif self.no_bos:
            opening = "no start token"
        elif self.bos or self.own_start:
            opening = "start token"
        else:
            opening = "no start token added" if self.legacy else "no start token"
        phrases = [opening]
        if self.legacy and self.causal and not self.bos:
            phrases.append("any surprisal scored after the start token, if it has one")
        if self.special_tokens:
            phrases.append("typed special tokens kept")
        if self.pair:
            phrases.append("context and text as two segments")
        if self.window:
            phrases.append(f"windows of {self.window:,} tokens")
        return ", ".join(phrases)


def parse_model(record: Any) -> ModelInfo:
    """From a store's record of any format, or from `asdict` of a `ModelInfo` of any release."""
    record = current_model(record)
    reach = tuple(record.get("reach", ()))
    without = parse_layers(record.get("without_attention", ()))
    info = ModelInfo(**known_fields(ModelInfo, record, reach=reach, without_attention=without))
    check_range(info.window, 0, 2**40, "the window")
    check_range(info.step or 0, 0, 10**15, "the training step")
    check_ids(info.id)
    texts = (info.label, info.name, info.revision, info.tag, info.precision, info.architecture)
    others = (info.training, info.training_id, info.chat_opening)
    check(all(isinstance(text, str) for text in (*texts, *others)), "a name is not text")
    check_range(info.depth, 1, MAX_DEPTH, "the depth")
    check(len(info.reach) in (0, info.depth), "the reach is not given for each layer")
    for tokens in set(reach) - {None}:
        check_range(tokens, 0, 2**40, "a reach")
    for size in (info.width, info.static_width, info.heads):
        check_range(size, 1, MAX_WIDTH, "a width")
    return info


def path_of(record: Any) -> str:
    # ModelInfo is public, and so keeps the store's layout out of its attributes.
    return model_path(record.id) if isinstance(record, ModelInfo) else record.path


def check_same_weights(stored: ModelInfo, other: ModelInfo) -> None:
    """A seed can give other random weights under another version of torch or transformers."""
    if not math.isclose(stored.fingerprint, other.fingerprint, rel_tol=1e-5):
        raise LayerbankError(
            f"These weights of {stored.label} differ from those that its stored features came "
            f"from. Use the same model files and library versions, {dict(stored.versions)}, or a "
            "new store."
        )


def marks(framing: Mapping[str, Any]) -> str:
    """Those settings of FRAMING that are on, as in "+bos+window512"."""
    spelt = ""
    for name in FRAMING:
        if value := framing[name]:
            spelt += f"+window{value}" if name == "window" else "+" + name.replace("_", "-")
    return spelt


def suffix(info: ModelInfo, *, in_full: bool = False) -> str:
    """The settings that end a label. The start token is the default, and is named only in full."""
    framing = {name: getattr(info, name) for name in FRAMING}
    framing["bos"] = info.bos and (in_full or info.legacy)
    precision = "" if info.precision == "float32" else f"+{info.precision}"
    seed = "" if info.random_weights is None else f"+random{info.random_weights}"
    return precision + seed + marks(framing)


def plain_label(info: ModelInfo) -> str:
    """The model's label wherever no other model has it."""
    tag = info.revision[:7] if info.tag == info.revision else info.tag
    return info.name + (f"@{tag}" if tag else "") + suffix(info)


def labelled(info: ModelInfo, others: Collection[ModelInfo]) -> ModelInfo:
    """The model under a label that is free among a store's `others`, which all keep theirs."""
    namesakes = [other for other in others if (other.name, other.tag) == (info.name, info.tag)]
    first = [other for other in namesakes if other.label == plain_label(other)]
    label = info.label
    if any(other.revision != info.revision for other in first):
        label = f"{info.name}@{info.revision[:7]}{suffix(info)}"
    taken = {other.label for other in others}
    in_full = label.removesuffix(suffix(info)) + suffix(info, in_full=True)
    for candidate in (label, in_full):
        if candidate not in taken:
            return replace(info, label=candidate)
    return replace(info, label=f"{label}#{info.id[:7]}")
