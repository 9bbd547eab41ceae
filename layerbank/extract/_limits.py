"""Refusing a pass whose attention maps or pad states would be too large, or not defined."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from layerbank.errors import LayerbankError
from layerbank.extract._plan import Pass
from layerbank.messages import spell_bytes
from layerbank.store.format import ModelInfo

if TYPE_CHECKING:
    from layerbank.extract.models.tokenizer import Tokenizer

_MAX_ATTENTION_BYTES = 4 * 10**9  # of one text, as float32
_LEAST_MAPS = 6  # making a layer's maps takes the room of several, so fewer layers count as so many


def check_limits(
    info: ModelInfo, tokenizer: Tokenizer, step: Pass, lengths: np.ndarray, pads: np.ndarray
) -> None:
    """`lengths` and `pads` count the tokens of each input."""
    longest = int((lengths + pads).max())
    if step.reads("maps"):
        _check_map_size(info, step, longest)
    if step.length:
        _check_pads(info, tokenizer, step, lengths, pads)
    # A model's record cannot describe chunks, so the attention analysis would misjudge them.
    chunk = tokenizer.attention_chunk
    if chunk and longest > chunk and (step.reads("maps") or step.length):
        raise LayerbankError(
            f"{info.label} attends within chunks of {chunk:,} tokens, and a text has {longest:,}. "
            "Attention and pad states cannot be stored for such a text. Use --no-attention, and "
            "leave out --pad-states."
        )


def _check_map_size(info: ModelInfo, step: Pass, longest: int) -> None:
    size = 4 * max(step.depth(info), _LEAST_MAPS) * info.heads * longest**2
    if size > _MAX_ATTENTION_BYTES:
        raise LayerbankError(
            f"The attention maps of a text of {longest:,} tokens take {spell_bytes(size)} in "
            f"{info.label}, and the limit is {spell_bytes(_MAX_ATTENTION_BYTES)}. Use "
            "--no-attention or --layers, or split the text."
        )


def _check_pads(
    info: ModelInfo, tokenizer: Tokenizer, step: Pass, lengths: np.ndarray, pads: np.ndarray
) -> None:
    padded = lengths + pads
    # A pad that sees no real token attends to all pads, and so depends on the padded length.
    reach = min((size for size in info.reach if size is not None), default=None)
    switch = tokenizer.rope_switch
    if info.window:
        problem = "Pad states are not defined in windows"
    elif padded.max() > tokenizer.limit:
        problem = (
            "Pad states are not defined where a context and the pads exceed "
            f"{tokenizer.limit:,} tokens"
        )
    elif reach is not None and pads.max() > reach:
        problem = (
            f"{info.label} has an attention window of {reach} tokens, and the texts differ in "
            "length by more than that, so its pad states are not defined"
        )
    elif switch and ((lengths <= switch) & (padded > switch)).any():
        problem = (
            f"{info.label} encodes positions differently past {switch:,} tokens (LongRoPE), so "
            f"padding to {step.length:,} would change the shorter texts' states"
        )
    else:
        return
    raise LayerbankError(f"{problem}. Leave out --pad-states.")
