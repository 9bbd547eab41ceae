"""A language-model head apart from its model, so that logits are made only where they are read."""

from __future__ import annotations

import copy
import math
from typing import Any

import torch
import transformers

# The most logits that exist at once, for each batch that is running.
_BLOCK_LOGITS = {"cpu": 2**23 - 2**16, "mps": 2**24, "cuda": 2**26}


def _replacing(module: Any, path: list[str], **attributes: Any) -> Any:
    """A twin of `module` that shares all its weights, but has `attributes` at the end of `path`."""
    twin = copy.copy(module)
    if path:
        twin._modules = module._modules | {
            path[0]: _replacing(module._modules[path[0]], path[1:], **attributes)
        }
    else:
        vars(twin).update(attributes)
    return twin


class Head:
    """The whole model, with a body that hands back the states that it is given.

    So each family's own last steps, such as scaling or capping the logits, run as in a plain call.
    """

    def __init__(self, whole: Any, trial: Any) -> None:
        called: list[tuple[str, type]] = []
        hooks = [
            part.register_forward_hook(lambda _, __, output, name=name: called.append((name, type(output))))
            for name, part in whole.named_modules()
            if name and isinstance(part, transformers.PreTrainedModel)
        ]
        logits, self._trial = whole(**trial).logits[0], trial["input_ids"][0]
        for hook in hooks:
            hook.remove()
        self._plain, self._rows = (
            _bits(logits, self._trial),
            _BLOCK_LOGITS[logits.device.type] // logits.shape[1],
        )
        body, output = called[-1]

        def given(*_: Any, inputs_embeds: Any, **__: Any) -> Any:
            return output(last_hidden_state=inputs_embeds)

        self._head = _replacing(whole, body.split("."), forward=given)

    def bits(self, states: Any, ids: Any) -> Any:
        """The surprisal of each of `ids` [row], from the last states [row, width] that predict them."""
        count = -(-len(ids) // max(self._rows, 1))
        blocks = zip(states.tensor_split(count), ids.tensor_split(count), strict=True)
        return torch.cat(
            [_bits(self._head(inputs_embeds=own[None]).logits[0], wanted) for own, wanted in blocks]
        )

    def agrees(self, states: Any, tolerance: float) -> bool:
        """Whether the trial's last states [token, width] give what its plain call gave."""
        return torch.allclose(self.bits(states, self._trial), self._plain, tolerance, 10 * tolerance)


def _bits(logits: Any, ids: Any) -> Any:
    return torch.nn.functional.cross_entropy(logits.float(), ids, reduction="none") / math.log(2)
