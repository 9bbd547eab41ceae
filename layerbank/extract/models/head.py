"""A language-model head apart from its model, so that logits are made only where they are read."""

from __future__ import annotations

import copy
import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers

from layerbank.extract.models._cpu import speed_up
from layerbank.extract.models.tokenizer import Tokenizer
from layerbank.extract.models.weights import weight_of

# The most logits that exist at once, for each batch that is running.
_BLOCK_LOGITS = {"cpu": 2**23 - 2**16, "mps": 2**24, "cuda": 2**26}


class Prediction(NamedTuple):
    bits: Any  # [token]
    # [state, 2]: in bits, that the next token has a leading space or ends the text, and that it has
    # no space.
    boundaries: Any
    guesses: Any  # [state, rank]: token ids
    chances: Any  # [state, rank]


def _twin(module: Any, body: Any, output: type, device: Any) -> Any:
    """A module in float32, in which `body` hands back its input states as an `output`."""
    twin = copy.copy(module)
    for name in ("forward", "_old_forward", "_hf_hook"):  # accelerate's, which fetch the weights
        vars(twin).pop(name, None)
    if module is body:
        twin.forward = lambda *_, inputs_embeds, **__: output(last_hidden_state=inputs_embeds)
        return twin
    twin._modules = {
        name: part and _twin(part, body, output, device) for name, part in module._modules.items()
    }
    twin._parameters = {
        name: None if weight is None else weight_of(module, name).to(device, torch.float32)
        for name, weight in module._parameters.items()
    }
    if device.type == "cpu" and type(module) is torch.nn.Linear:
        speed_up(twin, pack=not hasattr(module, "_hf_hook"))
    return twin


class Head:
    """The whole model, with a body that hands back the states that it is given.

    So each family's own last steps, such as scaling or capping the logits, run as in a plain call.
    They run in float32, since logits in half precision are too coarse for surprisal.
    """

    def __init__(self, whole: Any, trial: Any, tokenizer: Tokenizer, device: Any) -> None:
        called: list[tuple[Any, type]] = []
        hooks = [
            part.register_forward_hook(lambda part, _, output: called.append((part, type(output))))
            for part in whole.modules()
            if part is not whole and isinstance(part, transformers.PreTrainedModel)
        ]
        self.plain_logits = whole(**trial).logits[0].to(device)
        for hook in hooks:
            hook.remove()
        # In Llama 4, the last to return is a whole language model, with its head.
        body, output = [pair for pair in called if hasattr(pair[1], "last_hidden_state")][-1]

        self._whole = _twin(whole, body, output, device)
        self._device = device
        size = self.plain_logits.shape[1]
        self._rows = max(_BLOCK_LOGITS[device.type] // size, 1)
        classes = np.ones((3, size), np.float32)  # all tokens, and those of each kind of boundary
        pieces = tokenizer.vocabulary()[:size]
        classes[1] = np.pad(
            [piece[:1] == tokenizer.space_mark for piece in pieces], (0, size - len(pieces))
        )
        self.has_space = classes[1] > 0
        classes[2] = 1 - classes[1]
        classes[1, np.arange(size) == tokenizer.inner.eos_token_id] = 1
        self._classes = torch.from_numpy(classes).to(device)

    @property
    def matrix(self) -> Any:
        """[token, width]"""
        return self._whole.get_output_embeddings().weight

    def logits(self, states: Any) -> Any:
        return self._whole(inputs_embeds=states.to(self._device, torch.float32)[None]).logits[0]

    def predict(
        self, states: Any, rows: np.ndarray, sent_rows: Any, ids: Any, ranks: int = 0
    ) -> Prediction:
        """Each of `ids` is predicted by its entry of `rows` in `states` [state, width].

        `rows` are in increasing order, and `sent_rows` are the same on the device.
        """
        count = -(-len(states) // self._rows)
        edges = np.arange(count + 1) * len(states) // count
        blocks = []
        for (start, stop), chosen in zip(
            pairwise(edges.tolist()), pairwise(np.searchsorted(rows, edges)), strict=True
        ):
            logits = self.logits(states[start:stop])
            row = sent_rows[slice(*chosen)] - start
            token = ids[slice(*chosen)]
            best, guesses = logits.topk(ranks) if ranks else (logits.amax(1, keepdim=True), None)
            wanted = logits.sub_(best[:, :1])[row, token]
            masses = (logits.exp_() @ self._classes.T).log2()  # [state, class]
            bits = masses[row, 0] - wanted / math.log(2)
            chances = (best - best[:, :1]).exp() / masses[:, :1].exp2()
            blocks.append(
                (bits, masses[:, :1] - masses[:, 1:], guesses if ranks else chances, chances)
            )
        return Prediction(*map(torch.cat, zip(*blocks, strict=True)))
