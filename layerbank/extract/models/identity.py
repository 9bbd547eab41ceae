"""Which model a run is for: how texts begin, the id that follows from it, and the model's record.

What the start token does depends on the tokenizer. A store that holds the model says so itself,
and a repeated run then loads nothing.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from layerbank._version import __version__
from layerbank.errors import LayerbankError
from layerbank.extract.models.source import RECIPES, Source, Start
from layerbank.light import needing_torch
from layerbank.store.format import ModelInfo, Pin, digest, plain_label, training_step

if TYPE_CHECKING:
    from layerbank.extract.models.tokenizer import Tokenizer


def load_tokenizer(source: Source) -> Tokenizer:
    with needing_torch("Loading a model"):
        from layerbank.extract.models.tokenizer import Tokenizer

    return Tokenizer(source)


def identify(
    source: Source, stored: Mapping[str, ModelInfo], *, scores: bool = False
) -> tuple[Source, Tokenizer | None]:
    """The source with its final id, and its tokenizer if that had to be loaded.

    `stored` are a store's models by id. `scores` says whether the run needs the head.
    """
    if source.is_settled:
        return source, None
    held = [variant for variant in _variants(source) if variant.id in stored]
    if not any(_may_be_outdated(stored[variant.id]) for variant in held):
        for variant in held:
            if _obeys(stored[variant.id], bos=source.options.bos):
                return variant, None
    tokenizer = load_tokenizer(source)
    tokenizer.source = _choose(source, tokenizer, stored, scores)
    return tokenizer.source, tokenizer


def saved_options(record: Mapping[str, Any]) -> dict[str, Any]:
    """The options of `Loading` for a classifier's model. `as_saved` settles the start token."""
    names = ("precision", "random_weights", "chat", "special_tokens", "pair")
    return {name: record[name] for name in names} | {"window": record["window"] or None}


def saved_pins(record: Mapping[str, Any]) -> dict[str, Pin]:
    """The commits of a classifier's model, as NAME@COMMIT, and of its base model if it has one."""
    base = record.get("base", "")
    exact = f"{record['name']}@{record['revision']}"
    pins = [Pin(exact, record["revision"], base), Pin(base, record.get("base_revision", ""))]
    return {pin.name: pin for pin in pins if re.fullmatch("[0-9a-f]{40}", pin.revision)}


def as_saved(source: Source, record: Mapping[str, Any]) -> Source | None:
    """The source with the start token as in a saved record, or None if it is another model."""
    for variant in _variants(source):
        if variant.id == record["id"]:
            return replace(variant, legacy=record["legacy"])
    return None


def _variants(source: Source) -> Iterator[Source]:
    """All that a source could turn out to be."""
    for recipe in RECIPES:
        for start in Start:
            yield replace(source, start=start, recipe=recipe, is_settled=True)


def _may_be_outdated(info: ModelInfo) -> bool:
    return info.legacy and (info.causal or info.bos)


def _obeys(info: ModelInfo, *, bos: bool) -> bool:
    """Whether a stored model is what --bos or --no-bos asks for."""
    if bos:
        return not info.no_bos
    return not (info.bos or (info.own_start and info.causal and not info.chat and not info.no_bos))


def _choose(
    source: Source, tokenizer: Tokenizer, stored: Mapping[str, ModelInfo], scores: bool
) -> Source:
    """Today's model, unless the store has one from before 2.0 that gives the same values."""
    options = source.options
    start = Start.AS_IT_IS
    if tokenizer.causal and not options.chat:
        if options.bos and tokenizer.omits_start:
            start = Start.ADDED
        elif not options.bos and (tokenizer.omits_start or tokenizer.own_start):
            start = Start.LEFT_OUT
    # Such a template was once scored after a start token.
    was_rescored = options.chat and tokenizer.causal and tokenizer.omits_start
    recipe = 2 if tokenizer.was_run_wrongly or was_rescored else 1
    current = replace(source, start=start, recipe=recipe, is_settled=True)

    # --bos once made another model even where it changed nothing, or was given to an encoder.
    marked = replace(current, start=Start.ADDED, legacy=True)
    if options.bos and "bos" in options.given and recipe == 1 and marked.id in stored:
        return marked
    former = _former(current, tokenizer)
    if former and former.id in stored and current.id not in stored and not scores:
        return former
    return current


def _former(source: Source, tokenizer: Tokenizer) -> Source | None:
    """The model from before 2.0 with the same vectors, but with surprisal after a start token."""
    goes_without = tokenizer.causal and tokenizer.omits_start and source.start != Start.ADDED
    if not goes_without or tokenizer.was_run_wrongly or source.legacy:
        return None
    return replace(source, start=Start.AS_IT_IS, recipe=1, legacy=True)


def check_reproducible(tokenizer: Tokenizer) -> None:
    """Refuse a classifier's model if an option contradicts it, or its values came from a fault."""
    source = tokenizer.source
    has_choice = tokenizer.own_start or tokenizer.omits_start
    if (
        "bos" in source.options.given
        and has_choice
        and tokenizer.causal
        and not source.options.chat
    ):
        kept = tokenizer.own_start and source.start != Start.LEFT_OUT
        if source.options.bos != (kept or source.start == Start.ADDED):
            raise LayerbankError("With --for, the classifier decides --bos. Leave that option out.")
    before_template = source.start == Start.ADDED and source.options.chat and tokenizer.omits_start
    if before_template or (tokenizer.was_run_wrongly and source.recipe == 1):
        raise LayerbankError(
            f"Releases before 2.0 ran {source.spelt} wrongly with these settings, and their values "
            "cannot be extended. Extract with -m, and train the classifier again."
        )


def _base_name(source: Source) -> str:
    if source.base is None:
        return ""
    return source.base.name if source.base.local else source.base.spelt  # a store holds no path


def _checkpoint(source: Source) -> dict[str, Any]:
    """The record's fields that say which step of which training a model is, if its name tells."""
    spelt = source.tag or source.name
    step = training_step(spelt)
    if step is None:
        return {}
    # What follows the step changes with it, as in `stage1-step1000-tokens5B`.
    before = re.split(r"(?i)(?<![a-z])(?:step|checkpoint)[-_]?[0-9]", spelt)[0].rstrip("-_./")
    if source.local:
        above = Path(source.path).parent
        return {"step": step, "training": before or above.name, "training_id": digest([str(above)])}
    if source.tag:
        return {"step": step, "training": f"{source.name}@{before}".rstrip("@")}
    return {"step": step, "training": before}


def outline(tokenizer: Tokenizer) -> ModelInfo:
    """The model's record, less what only its weights can tell."""
    from layerbank.extract.models import _families

    source = tokenizer.source
    config = tokenizer.config
    former = _former(source, tokenizer)
    libraries = {name: version(name) for name in ("torch", "transformers", "tokenizers")}
    info = ModelInfo(
        id=source.id,
        label="",
        name=source.name,
        revision=source.revision,
        tag=source.tag,
        **_checkpoint(source),
        base=_base_name(source),
        base_revision=source.base.revision if source.base else "",
        dequantized=tokenizer.quantization,
        local=source.local,
        precision=source.options.precision,
        random_weights=source.options.random_weights,
        recipe=source.recipe,
        architecture=config.model_type,
        depth=config.num_hidden_layers,
        width=config.hidden_size,
        static_width=config.hidden_size,
        heads=getattr(config, "num_attention_heads", None) or 1,
        causal=tokenizer.causal,
        # Gemma is causal, and never learnt to fill its mask.
        has_mask=tokenizer.mask_id is not None and not tokenizer.causal,
        has_pad=tokenizer.pad_id is not None,
        fingerprint=0.0,
        reach=_families.attention_windows(config),
        without_attention=_families.without_attention(config),
        versions={"layerbank": __version__} | libraries,
        own_start=tokenizer.own_start,
        chat_opening=tokenizer.chat_opening,
        legacy=source.legacy,
        formerly=former.id if former else "",
        **source.framing,
    )
    return replace(info, label=plain_label(info))
