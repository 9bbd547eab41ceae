"""Each token's surprisal, from a causal or a masked language model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from layerbank.extract.features._forward import Outputs


def surprisal(outputs: Outputs, layer: int) -> Any:
    """[token, 1] in bits. NaN for a special token, and for one that nothing predicts."""
    import torch

    model, batch = outputs.model, outputs.batch
    predictors = _after_earlier_tokens if model.info.causal else _under_a_mask
    scored, states = predictors(outputs, batch.indexes["own"].copy())
    values = torch.full(scored.shape, torch.nan, dtype=torch.float32, device=model.device)
    if scored.any():
        bits = model.head.bits(states, outputs.send(batch.indexes["ids"][scored]))
        model.check_finite(bits)
        values[outputs.send(scored)] = bits
    return values.flatten()[outputs.index["real"], None]


def _after_earlier_tokens(outputs: Outputs, scored: np.ndarray) -> tuple[np.ndarray, Any]:
    """The tokens that are predicted, and for each the state [row, width] of the token before it."""
    tokenizer, batch = outputs.model.tokenizer, outputs.batch
    shifted = np.array([tokenizer.lacks_start(table) for table in batch.tables])
    scored[~shifted, 0] = False
    if shifted.any():
        # The last token predicts nothing and makes way, so a text of the model's full length still fits.
        ids = batch.indexes["ids"].copy()
        ids[shifted, 1:], ids[shifted, 0] = ids[shifted, :-1], tokenizer.start_id
        last = outputs.model(outputs.send(ids), outputs.index["mask"]).last
    else:
        last = outputs.call.last
    rows, positions = np.nonzero(scored)
    return scored, last[outputs.send(rows), outputs.send(positions - 1 + shifted[rows])]


def _under_a_mask(outputs: Outputs, scored: np.ndarray) -> tuple[np.ndarray, Any]:
    """Each token's state in a copy where it and the rest of its word are masked (Kauf and Ivanova 2023)."""
    import torch

    model, batch, send = outputs.model, outputs.batch, outputs.send
    ids, words = batch.indexes["ids"], batch.indexes["words"]
    copies, states = np.argwhere(scored), []
    for part in np.array_split(copies, -(-len(copies) // batch.room)):
        rows, positions = part.T.copy()
        width = batch.lengths[rows].max()
        hidden = (words[rows] == words[rows, positions, None]) & (
            np.arange(ids.shape[1]) >= positions[:, None]
        )
        masked = np.where(hidden, model.tokenizer.mask_id, ids[rows])
        last = model(send(masked[:, :width]), send(batch.indexes["mask"][rows, :width])).last
        states.append(last[send(np.arange(len(rows))), send(positions)])
    return scored, torch.cat(states)
