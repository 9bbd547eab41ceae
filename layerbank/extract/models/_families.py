"""What each family's configuration spells in its own way."""

from __future__ import annotations

from typing import Any

import transformers
from transformers.models.auto import modeling_auto

# Their table of positions starts after the padding id.
_LATE_POSITIONS = {
    *(
        "roberta",
        "roberta-prelayernorm",
        "xlm-roberta",
        "xlm-roberta-xl",
        "camembert",
        "data2vec-text",
    ),
    *("esm", "ibert", "layoutlmv3", "lilt", "longformer", "luke", "markuplm", "mpnet", "xmod"),
}
# They look token types up among the word embeddings, so that even zeros change every state.
_ADDS_TYPES = {"codegen", "ctrl", "gpt2", "gpt_bigcode", "gpt_neo", "gptj", "openai-gpt"}
# Their weights load as plain numbers. Others need kernels, whose values can depend on the batch.
DEQUANTIZERS = {"fp8": "FineGrainedFP8Config", "mxfp4": "Mxfp4Config"}
_NO_ATTENTION = ("linear_attention", "mamba", "recurrent", "conv", "mlp", "moe")


def positions(config: Any) -> int | None:
    """The most tokens that the model has positions for, if it has a limit."""
    # MPT has the second name.
    count = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None)
    if not count or count < 0:  # XLNet says -1
        return None
    is_rotary = getattr(config, "position_embedding_type", None) == "rotary"  # ESM-2
    if config.model_type in _LATE_POSITIONS and not is_rotary:
        return count - config.pad_token_id - 1
    return count


def adds_types(config: Any) -> bool:
    return config.model_type in _ADDS_TYPES


def attention_windows(config: Any) -> tuple[int | None, ...]:
    """By layer, the tokens that a query sees to a side, or None for all. Empty if all see all."""
    if config.model_type == "gpt_neo":
        return tuple(
            config.window_size - 1 if kind == "local" else None for kind in config.attention_layers
        )
    if isinstance(getattr(config, "local_attention", None), int):  # ModernBERT: both sides together
        window = config.local_attention // 2
    # Mistral, Gemma: with the query itself.
    elif isinstance(getattr(config, "sliding_window", None), int):
        window = config.sliding_window - 1
    else:
        return ()
    kinds = getattr(config, "layer_types", None) or ["sliding_attention"] * config.num_hidden_layers
    return tuple(window if kind == "sliding_attention" else None for kind in kinds)


def attention_chunk(config: Any) -> int | None:
    """Llama 4 cuts a text into chunks of this many tokens, which some layers keep apart."""
    chunked = "chunked_attention" in (getattr(config, "layer_types", None) or ())
    return config.attention_chunk_size if chunked else None


def kept_keys(config: Any) -> int | None:
    """Doge lets a query see only so many of a row's tokens."""
    return getattr(config, "keep_window_size", None)


def quantization(config: Any) -> str:
    """The method that a checkpoint's weights were quantized with, or ""."""
    for part in (config, text_config(config)):
        if settings := getattr(part, "quantization_config", None):
            return settings.get("quant_method", "bitsandbytes")  # whose early files name none
    return ""


def rope_switch(config: Any) -> int | None:
    """LongRoPE takes other frequencies for a whole batch once its padded length is above this."""
    rope = getattr(config, "rope_parameters", None) or {}
    for settings in (rope, *rope.values()):  # one set for the model, or one for each type of layer
        if isinstance(settings, dict) and settings.get("rope_type") == "longrope":
            return settings["original_max_position_embeddings"]
    return None


def without_attention(config: Any) -> tuple[int, ...]:
    """The layers, from 1, that mix tokens by recurrence or convolution, or not at all."""
    if not getattr(config, "num_attention_heads", None):
        return tuple(range(1, config.num_hidden_layers + 1))
    kinds = getattr(config, "layer_types", None) or getattr(config, "layers_block_type", None) or ()
    return tuple(layer for layer, kind in enumerate(kinds, 1) if kind in _NO_ATTENTION)


def is_multimodal(config: Any) -> bool:
    """Whether it is a language model with towers for images or sound beside it."""
    return hasattr(config, "text_config") and (
        config.model_type in modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
        and not config.is_encoder_decoder
    )


def text_config(config: Any) -> Any:
    return config.text_config if is_multimodal(config) else config


def head_class(config: Any) -> Any:
    """The class that loads the model with a causal or masked language-model head, if any."""
    if is_multimodal(config):
        return transformers.AutoModelForImageTextToText
    kind = (
        transformers.AutoModelForCausalLM
        if is_causal(config)
        else transformers.AutoModelForMaskedLM
    )
    known = type(config) in kind._model_mapping or kind.__name__ in getattr(config, "auto_map", ())
    return kind if known and not config.is_encoder_decoder else None


def is_causal(config: Any) -> bool:
    """As far as the configuration tells. Once the weights are loaded, the attention settles it."""
    if config.is_encoder_decoder or getattr(config, "attn_type", None) == "bi":  # XLNet
        return False
    if config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        return bool(getattr(config, "is_decoder", False) or getattr(config, "causal", False))
    return (
        config.model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        or is_multimodal(config)
        or any(name.endswith("ForCausalLM") for name in config.architectures or ())
    )
