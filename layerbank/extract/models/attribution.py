"""What each head and MLP adds directly to a token's logit (Elhage et al. 2021)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from accelerate.utils import align_module_device

from layerbank.errors import LayerbankError
from layerbank.extract.models._cpu import linear, matrix_of
from layerbank.extract.models.model import Model
from layerbank.extract.models.sites import module_at
from layerbank.extract.models.weights import weight_of
from layerbank.extract.models.wiring import LAST, Tap

Vectors = Mapping[Tap, Any]


class _HeldNorm:
    """A norm is linear once its scale is held. Families store the gain unalike: it is measured."""

    def __init__(self, norm: Any, like: Any) -> None:
        signs = 1 - 2 * (torch.arange(like.shape[-1], device=like.device) % 2)
        probes = torch.stack([0 * signs, 100 * signs, 100 * signs.abs()]).to(like.dtype)
        self.bias, swung, flat = norm(probes).to(like.device).float()
        self._gain = (swung - self.bias) * signs
        self._centres = bool((flat - self.bias).norm() < 0.1 * self._gain.norm())
        self._epsilon = getattr(norm, "eps", None) or getattr(norm, "variance_epsilon", 1e-5)

    def back(self, directions: Any, inputs: Any) -> Any:
        """Directions among its outputs as directions among its inputs, at the scale of `inputs`."""
        directions = directions * self._gain
        inputs = inputs.float()
        if self._centres:
            directions, inputs = (x - x.mean(1, keepdim=True) for x in (directions, inputs))
        return directions * (inputs.square().mean(1, keepdim=True) + self._epsilon).rsqrt()


class Attribution:
    """Making one proves that the shares and the rest add up to the logit."""

    def __init__(self, model: Model) -> None:
        config = model.tokenizer.config
        layers = range(1, model.info.depth + 1)
        self._model = model
        self._projections = {n: module_at(config, model.blocks[n - 1], "heads") for n in layers}
        outputs = {n: module_at(config, model.blocks[n - 1], "attention_out") for n in layers}
        self._is_normed = outputs[1] is not self._projections[1]  # as in Gemma 2 and OLMo 2
        norm = model.final_norm
        vectors = model.try_out(self.taps(layers))
        with torch.inference_mode():
            self._final = _HeldNorm(norm, vectors[LAST])
            self._mean_row = model.head.matrix.mean(0)
            self._norms = {
                n: _HeldNorm(outputs[n], vectors[LAST]) for n in layers if self._is_normed
            }
            self._check(vectors, layers)

    def taps(self, layers: Sequence[int]) -> list[Tap]:
        points = ["heads", "mlp_out", "projection"] if self._is_normed else ["heads", "mlp_out"]
        return [
            ("block", self._model.info.depth),
            *((point, n) for point in points for n in layers),
        ]

    def _directions(self, vectors: Vectors, places: Any, ids: Any) -> tuple[Any, Any]:
        """[token, width]: each token's centred row of the head, and it before the final norm."""
        rows = self._model.head.matrix[ids] - self._mean_row
        return rows, self._final.back(rows, vectors["block", self._model.info.depth][places])

    def _at_projection(self, vectors: Vectors, places: Any, directions: Any, layer: int) -> Any:
        if not self._is_normed:
            return directions
        return self._norms[layer].back(directions, vectors["projection", layer][places])

    def shares(self, vectors: Vectors, places: Any, ids: Any, layers: Sequence[int]) -> Any:
        """[layer, token, part]: of the logit of each of `ids`, from its state in `places`."""
        directions = self._directions(vectors, places, ids)[1]
        shares = []
        for layer in layers:
            with align_module_device(self._projections[layer]):
                matrix = matrix_of(self._projections[layer]).to(self._model.device, torch.float32)
                among_heads = linear(
                    self._at_projection(vectors, places, directions, layer), matrix.T
                )
            heads = (among_heads * vectors["heads", layer][places]).unflatten(
                1, (self._model.info.heads, -1)
            )
            mlp = directions * vectors["mlp_out", layer][places]
            shares.append(torch.cat([heads.sum(2), mlp.sum(1, keepdim=True)], 1))
        return torch.stack(shares)

    def _check(self, vectors: Vectors, layers: Sequence[int]) -> None:
        model = self._model
        ids = model.send(model.trial)["input_ids"].flatten()
        places = torch.arange(len(ids), device=model.device)
        rows, directions = self._directions(vectors, places, ids)
        rest = directions * vectors["hidden", 0] + rows * self._final.bias
        for layer, projection in self._projections.items():
            if projection.bias is not None:
                bias = weight_of(projection, "bias").to(model.device)
                rest += self._at_projection(vectors, places, directions, layer) * bias
        total = self.shares(vectors, places, ids, layers).sum((0, 2)) + rest.sum(1)
        if not model.is_close(total[None], (rows * vectors[LAST]).sum(1)[None]):
            raise LayerbankError(
                f"The shares of the heads and MLPs of {model.source.spelt} do not add up to its "
                "logits. Leave out --attribution."
            )
