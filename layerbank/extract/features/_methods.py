"""How each of the store's features is computed. Planning reads these records, so they import no torch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from layerbank.extract.features._surprisal import surprisal
from layerbank.store.format import (
    ATTENTION,
    CONTENT,
    CONTEXTUAL,
    HIDDEN,
    MASKED,
    PAD_STATES,
    POOLED,
    STATIC,
    SURPRISAL,
    Feature,
    ModelInfo,
)

if TYPE_CHECKING:
    import pandas as pd

    from layerbank.extract.features._forward import Outputs


@dataclass(frozen=True)
class Method:
    feature: Feature
    compute: Callable[[Outputs, int], Any]  # one layer of one batch: [*poolings, row, width]
    # Whether a model and a table get it when no option says so.
    by_default: Callable[[ModelInfo, pd.DataFrame], bool] = lambda model, table: True
    reads_maps: bool = False
    reads_head: bool = False
    masks_targets: bool = False  # so it comes from a pass of its own


def _hidden(outputs: Outputs, layer: int) -> Any:
    return outputs.states(layer).index_select(0, outputs.index["real"])


def _attention(outputs: Outputs, layer: int) -> Any:
    cells = outputs.maps(layer).permute(0, 2, 3, 1).flatten(0, 2)  # [batch * query * key, head]
    return cells.index_select(0, outputs.index["cells"])


def _pooled(outputs: Outputs, layer: int) -> Any:
    import torch

    states, index = outputs.states(layer), outputs.index
    return torch.stack(
        [outputs.text_means(layer, index["mask"] > 0), states[index["first"]], states[index["last"]]]
    )


def _content(outputs: Outputs, layer: int) -> Any:
    """Of a causal model, so position 0 counts only where it stands alone."""
    chosen = outputs.index["own"].clone()
    chosen[:, 0] &= ~chosen[:, 1:].any(1)
    return outputs.text_means(layer, chosen)


def _contextual(outputs: Outputs, layer: int) -> Any:
    return outputs.target_means(outputs.states(layer).index_select(0, outputs.index["pieces"]))


def _static(outputs: Outputs, layer: int) -> Any:
    ids = outputs.index["ids"].flatten()[outputs.index["pieces"]]
    return outputs.target_means(outputs.model.embeddings[ids])


def _pad_states(outputs: Outputs, layer: int) -> Any:
    return outputs.states(layer).index_select(0, outputs.index["pads"])


def _has_labels(model: ModelInfo, table: pd.DataFrame) -> bool:
    return "label" in table and bool((table["label"] != "").any())


METHODS = {
    method.feature.name: method
    for method in (
        Method(HIDDEN, _hidden),
        Method(ATTENTION, _attention, reads_maps=True),
        Method(POOLED, _pooled),
        Method(CONTEXTUAL, _contextual),
        Method(STATIC, _static),
        Method(MASKED, _contextual, _has_labels, masks_targets=True),
        Method(PAD_STATES, _pad_states),
        Method(CONTENT, _content),
        Method(SURPRISAL, surprisal, reads_head=True),
    )
}
