"""What is asked for, less what the store holds: the forward passes that are left to run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from layerbank.errors import LayerbankError
from layerbank.spelling import spell_layers
from layerbank.store.format import (
    DTYPES,
    KINDS,
    Column,
    Coverage,
    ModelInfo,
    Need,
    distinct_cells,
    layers_of,
    leading_shape,
    row_counts,
)


@dataclass(frozen=True)
class Request:
    """The options of `extract` that choose features."""

    attention: bool
    tokens: bool
    masked: bool | None
    pad_states: bool
    layers: Sequence[int] | None
    dtype: str

    def __post_init__(self) -> None:
        if self.dtype not in DTYPES:
            raise LayerbankError(f"--dtype is float16 or float32, not {self.dtype!r}.")
        if self.pad_states and not self.tokens:
            raise LayerbankError(
                "--pad-states continues each sentence's token states. Leave out --no-tokens."
            )

    def layers_for(self, model: ModelInfo) -> tuple[int, ...]:
        every = range(model.depth + 1)
        if self.layers is None:
            return tuple(every)
        if not len(self.layers) or not set(self.layers) <= set(every):
            raise LayerbankError(f"--layers must be among {spell_layers(every)} for {model.label}.")
        return tuple(sorted(set(map(int, self.layers))))

    def wanted(self, model: ModelInfo, columns: Mapping[str, Column]) -> Need:
        table = columns["sentence"].table
        targets = any(column.target_counts.any() for column in columns.values())
        labelled = "label" in table and bool((table["label"] != "").any())
        if self.masked and not targets:
            raise LayerbankError("--masked needs targets. Give the dataset a `target` or `spans` column.")
        if self.masked and model.causal:
            raise LayerbankError(
                f"{model.label} is causal, so it has no mask token that it can fill. Leave out --masked."
            )
        if self.masked and not model.has_mask:
            raise LayerbankError(f"{model.label} has no mask token. Leave out --masked.")
        if self.pad_states and not model.has_pad:
            raise LayerbankError(f"{model.label} has no padding token. Leave out --pad-states.")
        can_mask = model.has_mask and not model.causal
        chosen = {
            "hidden": self.tokens,
            "attention": self.attention,
            "pooled": True,
            "contextual": targets,
            "static": targets,
            "masked": targets and labelled and can_mask if self.masked is None else self.masked,
            "pad_states": self.pad_states,
        }
        layers = self.layers_for(model)
        return {name: own for name, on in chosen.items() if on and (own := layers_of(name, layers))}


class Item(NamedTuple):
    """One sequence to run: a text, with each set of its targets that is wanted."""

    text: str
    spans: tuple[str, ...]


@dataclass(frozen=True)
class Pass:
    """What to keep of one forward pass. With the masked feature, it is a pass over the masked copy."""

    features: tuple[tuple[str, tuple[int, ...]], ...]
    dtype: str
    length: int  # what each text is padded to, for pad states

    @property
    def need(self) -> Need:
        return dict(self.features)

    @property
    def depth(self) -> int:
        return max(max(layers) for _, layers in self.features)

    def size(self, model: ModelInfo, tokens: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The bytes that are stored for each item, from its counts of tokens and targets."""
        counts = {"text": tokens, "target": targets, "pad": np.maximum(self.length - tokens, 0)}
        total = 16 * tokens * any(KINDS[feature] == "text" for feature in self.need)
        for feature, layers in self.features:
            row = (
                np.prod(leading_shape(feature, layers))
                * model.width_of(feature)
                * np.dtype(self.dtype).itemsize
            )
            total = total + int(row) * row_counts(feature, counts[KINDS[feature]])
        return total


Plan = dict[Pass, list[Item]]
Work = Sequence[tuple[Pass, Sequence[Item]]]  # each list of items is sorted longest first


def plan(
    coverage: Coverage, columns: dict[str, Column], kept: np.ndarray, wanted: Need, dtype: str, length: int
) -> Plan:
    """Each text runs once for all that it lacks, and once more for each masked copy. Table order is kept."""
    listed = list(columns.values())
    # For each sequence: the numbers of its needs, and its sets of targets.
    sequences: dict[tuple[str, str], tuple[tuple[int, ...], tuple[str, ...]]] = {}
    needs: list[Need] = []
    for kind, masked in (("text", False), ("pad", False), ("target", False), ("target", True)):
        own = {
            name: layers
            for name, layers in wanted.items()
            if (KINDS[name], name == "masked") == (kind, masked)
        }
        if not own:
            continue
        cells = distinct_cells(columns, kind, kept)
        if kind == "pad":
            cells = cells[coverage.token_counts(cells.keys) < length]
        found, codes = coverage.missing(cells.keys, own, dtype, length)
        for number, column in enumerate(listed):
            chosen = (codes > 0) & (cells.columns == number)
            rows = cells.rows[chosen]
            lacking = zip(
                column.texts.iloc[rows], column.spans.iloc[rows], codes[chosen].tolist(), strict=True
            )
            for text, spans, code in lacking:
                key = (text, spans if masked else "")
                numbers, sets = sequences.get(key, ((), ()))
                sequences[key] = (*numbers, len(needs) + code), (*sets, spans) if kind == "target" else sets
        needs += found

    passes: dict[tuple[int, ...], Pass] = {}
    result: Plan = {}
    for (text, _), (numbers, sets) in sequences.items():
        if numbers not in passes:
            layers = {name: {x for n in numbers for x in needs[n].get(name, ())} for name in wanted}
            features = tuple((name, tuple(sorted(own))) for name, own in layers.items() if own)
            passes[numbers] = Pass(features, dtype, length if layers.get("pad_states") else 0)
        result.setdefault(passes[numbers], []).append(Item(text, sets))
    return result
