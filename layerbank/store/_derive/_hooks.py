"""What an autoencoder's record says of its input, in the store's terms."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any, NamedTuple

from layerbank.errors import LayerbankError
from layerbank.messages import quoted
from layerbank.store.format import ModelInfo

Record = Mapping[str, Any]  # the `metadata` of its SAELens configuration

# TransformerLens' hooks within block N, each with its site and its layer less N.
_HOOKS = {
    "hook_resid_pre": ("hidden", 0),
    "hook_resid_post": ("hidden", 1),
    "hook_attn_out": ("attention_out", 1),
    "hook_mlp_out": ("mlp_out", 1),
    "attn.hook_z": ("heads", 1),
    "mlp.hook_post": ("neurons", 1),
}
_RESIDUAL_SITES = ("hidden", "attention_out", "mlp_out")  # the stream, and what is added to it


class Input(NamedTuple):
    site: str
    layer: int
    centred: bool  # each vector has had its own mean subtracted


def input_of(record: Record, model: ModelInfo) -> Input:
    """Raises if that is a state which no store holds."""
    hook = str(record.get("hook_name") or "")
    if not hook:
        raise LayerbankError(
            "The autoencoder does not say what it was trained on. Set `hook_name` in the "
            '`metadata` of its cfg.json, such as "blocks.8.hook_resid_pre" for layer 8.'
        )

    def refusal(reason: str) -> LayerbankError:
        return LayerbankError(f"The autoencoder reads {quoted(hook)}{reason}")

    found = re.fullmatch(r"blocks\.([0-9]{1,4})\.(.+)", hook)
    if not found or found[2] not in _HOOKS:
        raise refusal(f", which no store holds. Those that it can are {', '.join(_HOOKS)}.")
    site, step = _HOOKS[found[2]]
    layer = int(found[1]) + step
    loading = _loading(record)
    if layer > model.depth:
        raise refusal(f", and {model.label} has only {model.depth} blocks.")
    if found[2] == "hook_resid_post" and layer == model.depth:
        raise refusal(", the state before the final norm. The store's last layer is after it.")
    if record.get("hook_head_index") is not None:
        raise refusal(" of a single head, and a store holds all heads together.")
    if record.get("hook_name_out") not in (None, hook):
        raise refusal(" and predicts another state. It is a transcoder, which cannot be checked.")
    if site == "heads" and loading.get("fold_value_biases"):
        raise refusal(" with the value biases taken out, which a store's heads include.")
    is_centred = site in _RESIDUAL_SITES and bool(loading.get("center_writing_weights"))
    return Input(site, layer, is_centred)


def _loading(record: Record) -> Mapping[str, Any]:
    """The options with which its language model was loaded."""
    return record.get("model_from_pretrained_kwargs") or {}


def is_made_for(record: Record, name: str, model: ModelInfo) -> bool:
    """`name` is that of the record's model, on the Hub. A copy under another owner counts."""
    revision = _loading(record).get("revision")
    if revision and revision not in (model.tag or "main", model.revision):
        return False
    if name in ("", model.label):
        return True
    is_checkpoint = model.tag and model.step is not None
    if model.random_weights is not None or (is_checkpoint and not revision):
        return False
    return PurePath(name).name.casefold() == PurePath(model.name).name.casefold()
