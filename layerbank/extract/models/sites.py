"""Where the sites are in each family's blocks, and the check that they are the right places."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from layerbank.errors import LayerbankError
from layerbank.extract.models._cpu import matrix_of
from layerbank.extract.models.source import Source
from layerbank.extract.models.weights import skeleton, text_stack


class Layout(NamedTuple):
    """Paths of modules within a block."""

    heads: str  # the attention's output projection
    neurons: str  # the MLP's last projection; none in a mixture of experts
    # What is added to the residual stream, if it is not those projections' output.
    attention_out: str = ""
    mlp_out: str = ""
    post_norms: tuple[str, ...] = ()  # after each of the two sums, in an encoder such as BERT


_BERT = Layout(
    "attention.output.dense",
    "output.dense",
    "",
    "",
    ("attention.output.LayerNorm", "output.LayerNorm"),
)
_LLAMA = Layout("self_attn.o_proj", "mlp.down_proj")
_EXPERTS = _LLAMA._replace(neurons="", mlp_out="mlp")
_NORMED = _LLAMA._replace(
    attention_out="post_attention_layernorm", mlp_out="post_feedforward_layernorm"
)
LAYOUTS = {
    **dict.fromkeys(("bert", "roberta", "xlm-roberta", "camembert", "electra"), _BERT),
    "distilbert": Layout(
        "attention.out_lin", "ffn.lin2", "", "", ("sa_layer_norm", "output_layer_norm")
    ),
    "modernbert": Layout("attn.Wo", "mlp.Wo"),
    "gpt2": Layout("attn.c_proj", "mlp.c_proj"),
    "gpt_neox": Layout("attention.dense", "mlp.dense_4h_to_h"),
    **dict.fromkeys(
        ("llama", "mistral", "smollm3", "phi3", "qwen2", "qwen3", "gemma", "olmo"), _LLAMA
    ),
    **dict.fromkeys(("qwen2_vl_text", "qwen2_5_vl_text", "qwen3_vl_text"), _LLAMA),
    **dict.fromkeys(("mixtral", "qwen2_moe", "qwen3_moe", "olmoe"), _EXPERTS),
    **dict.fromkeys(("gemma2", "gemma3_text", "olmo2", "olmo3"), _NORMED),
}
# At these points a module's input is read, and at the others its output.
INPUTS = ("heads", "neurons")


def blocks_of(stack: Any, depth: int) -> Any:
    """A model's list of blocks. Layers that share their weights have none."""
    lists = (part for part in stack.modules() if isinstance(part, torch.nn.ModuleList))
    return next((part for part in lists if len(part) == depth), None)


def module_at(config: Any, block: Any, point: str) -> Any:
    """`point` is a site, `projection` (the output of the heads' one) or `block`."""
    if point == "block":
        return block
    layout = LAYOUTS[config.model_type]
    projection = layout.neurons if point in ("neurons", "mlp_out") else layout.heads
    return block.get_submodule(getattr(layout, point, "") or projection)


def widths(source: Source, checkpoint: Any, wanted: Iterable[str], flag: str) -> dict[str, int]:
    """Of each site, without loading weights. One that the model lacks is refused, by `flag`."""
    stack = text_stack(source, checkpoint, skeleton(source, checkpoint))
    config = stack.config
    found = {}
    if config.model_type not in LAYOUTS:
        raise LayerbankError(
            f"The parts of a layer are not known for {source.spelt} ({config.model_type}), only "
            f"for {', '.join(LAYOUTS)}. Leave out {flag}."
        )
    for site in wanted:
        if site == "neurons" and not LAYOUTS[config.model_type].neurons:
            raise LayerbankError(
                f"{source.spelt} is a mixture of experts, so it has no `neurons`. Use mlp_out."
            )
        module = module_at(config, blocks_of(stack, config.num_hidden_layers)[0], site)
        found[site] = matrix_of(module).shape[1] if site in INPUTS else config.hidden_size
    return found


def norms_after_sums(config: Any, block: Any) -> list[Any]:
    """What follows the adding of the attention's output, and of the MLP's."""
    paths = LAYOUTS[config.model_type].post_norms
    return list(map(block.get_submodule, paths)) or [torch.nn.Identity()] * 2
