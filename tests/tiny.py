"""Tiny, randomly initialised models of each family, with real tokenizers of each kind."""

import json
import shutil
import string
from pathlib import Path

import numpy as np
import torch
import transformers as tf
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

import layerbank
from layerbank.store import arrays
from tests import stores

WORDS = (
    "the a an of on in to and is was he she it we you my his her at with for over about that "
    "this not beans feet roof water cake ice hit cold hot break spill very plug pull blew "
    "whistle sack cat"
).split()
JAPANESE = (
    "".join(map(chr, [*range(0x3041, 0x3097), *range(0x30A1, 0x30FB)]))
    + "、。二人腹割話手足頭顔目口水火花油骨"
)
CHARACTERS = string.ascii_lowercase + string.digits + string.punctuation + JAPANESE
SIZE = {
    "hidden_size": 32,
    "num_attention_heads": 4,
    "intermediate_size": 64,
    "initializer_range": 0.2,
}
RARER_POSITIONS = 256


def wordpiece_vocabulary():
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *CHARACTERS]
    pieces += ["##" + piece for piece in [*CHARACTERS, "ing", "ed", "er", "th", "es"]]
    return {piece: number for number, piece in enumerate(dict.fromkeys(pieces))}


def wordpiece():
    return tf.BertTokenizer(vocab=wordpiece_vocabulary(), model_max_length=512)


def byte_level(kind, special):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=400, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([" ".join(WORDS)] * 3, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return kind(
        vocab=model["vocab"], merges=[tuple(pair) for pair in model["merges"]], model_max_length=512
    )


def unigram(first, last=()):
    pieces = [(piece, 0.0) for piece in first] + [("▁" + word, -2.0) for word in WORDS]
    pieces += [(piece, -5.0) for piece in "▁" + CHARACTERS + string.ascii_uppercase]
    return pieces + [(piece, 0.0) for piece in last]


def word_final_bpe():
    """Single characters, with the mark that GPT-1, XLM and FlauBERT put on a word's last piece."""
    special = ["<s>", "</s>", "<pad>", "<unk>", *(f"<special{number}>" for number in range(10))]
    pieces = [
        *special,
        *(c + end for c in CHARACTERS + string.ascii_uppercase for end in ("", "</w>")),
        "th",
    ]
    return {piece: number for number, piece in enumerate(pieces)}


def moses(kind, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "vocab.json").write_text(json.dumps(word_final_bpe()))
    (folder / "merges.txt").write_text("t h\n")
    return kind(vocab_file=str(folder / "vocab.json"), merges_file=str(folder / "merges.txt"))


def _rarer_family(family, size, folder):
    """Their tokenizers state no limit, so the configuration's must be understood."""
    depth, limit = size["num_hidden_layers"], {"max_position_embeddings": RARER_POSITIONS}
    if family == "xlnet":
        special = ["<unk>", "<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>", "<eod>", "<eop>"]
        config = tf.XLNetConfig(
            d_model=32, n_head=4, d_inner=64, n_layer=depth, initializer_range=0.2
        )
        return tf.XLNetTokenizer(vocab=unigram(special)), config
    if family in ("xlm", "flaubert"):
        kind = tf.XLMTokenizer if family == "xlm" else tf.FlaubertTokenizer
        config = tf.AutoConfig.for_model(
            family, emb_dim=32, n_heads=4, n_layers=depth, init_std=0.2, **limit
        )
        return moses(kind, folder), config
    if family == "gpt1":
        config = tf.OpenAIGPTConfig(
            n_embd=32, n_head=4, n_layer=depth, initializer_range=0.2, **limit
        )
        return tf.OpenAIGPTTokenizer(vocab=word_final_bpe(), merges=[("t", "h")]), config
    tokenizer = wordpiece()
    if family.startswith("gemma"):
        pieces = [
            "<pad>",
            "<eos>",
            "<bos>",
            "<unk>",
            "<mask>",
            *"▁" + CHARACTERS + string.ascii_uppercase,
            "th",
        ]
        tokenizer = tf.GemmaTokenizer(
            vocab={piece: n for n, piece in enumerate(pieces)}, merges=[("t", "h")]
        )
        tokenizer.add_bos_token = True
    tokenizer.model_max_length = int(1e30)
    tokenizer.model_input_names = ["input_ids", "attention_mask"]
    ids = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
    decoder = {**size, **limit, **ids, "num_key_value_heads": 2, "head_dim": 8}
    factors = {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    neo = {"hidden_size": 32, "num_heads": 4, "num_layers": depth, "initializer_range": 0.2}
    kinds = (["local", "global"] * depth)[:depth]
    options = {
        "gemma": decoder,
        "gemma2": decoder | {"sliding_window": 8},
        "gpt_neo": neo | limit | ids | {"window_size": 8, "attention_types": [[kinds, 1]]},
        "llama4_text": decoder
        | {"attention_chunk_size": 200, "num_local_experts": 2, "intermediate_size_mlp": 64},
        "phi3": decoder
        | {
            "original_max_position_embeddings": 40,
            "rope_parameters": {"rope_type": "longrope", **factors},
        },
        "squeezebert": size | limit | {"embedding_size": 32},
        "luke": size | limit | ids | {"entity_vocab_size": 4, "entity_emb_size": 8},
        "ibert": size | limit | ids,
        "esm": size | limit | {"pad_token_id": 0, "mask_token_id": 4},
        **dict.fromkeys(("qwen2", "qwen3", "olmo2", "smollm3"), decoder),
        "gemma3_text": decoder | {"sliding_window": 64},
        "olmo": decoder,
        "doge": decoder | {"keep_window_size": 16},
        "gpt_oss": decoder | {"num_local_experts": 2, "num_experts_per_tok": 1},
        "mixtral": decoder | {"num_local_experts": 2},
        "gpt_neox": size | limit | ids,
        "opt": size | limit | ids | {"ffn_dim": 64, "init_std": 0.2},
        "bloom": neo | ids | {"n_head": 4, "n_layer": depth},
        "lfm2": decoder | {"layer_types": ["conv", "full_attention", "conv"]},
        "jamba": decoder | {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 2},
        "mamba": ids | {"hidden_size": 32, "num_hidden_layers": depth, "state_size": 4},
        "qwen3_next": decoder
        | {
            "layer_types": ["linear_attention", "full_attention", "linear_attention"],
            "num_experts": 2,
        }
        | {
            "num_experts_per_tok": 1,
            "moe_intermediate_size": 16,
            "shared_expert_intermediate_size": 16,
        }
        | {"linear_key_head_dim": 8, "linear_value_head_dim": 8},
        "mpt": {"d_model": 32, "n_heads": 4, "n_layers": depth, "max_seq_len": RARER_POSITIONS},
    }
    return tokenizer, tf.AutoConfig.for_model(family, **options[family])


def _family(family, depth, folder):
    size = {**SIZE, "num_hidden_layers": depth}
    if family == "bert":
        return wordpiece(), tf.BertConfig(**size)
    if family == "distilbert":
        return wordpiece(), tf.DistilBertConfig(
            dim=32, n_heads=4, hidden_dim=64, n_layers=depth, initializer_range=0.2
        )
    if family == "modernbert":
        ids = {
            "pad_token_id": 0,
            "cls_token_id": 2,
            "bos_token_id": 2,
            "sep_token_id": 3,
            "eos_token_id": 3,
        }
        return wordpiece(), tf.ModernBertConfig(
            **size, **ids, local_attention=16, max_position_embeddings=512
        )
    if family == "roberta":
        tokenizer = byte_level(tf.RobertaTokenizer, ["<s>", "<pad>", "</s>", "<unk>", "<mask>"])
        return tokenizer, tf.RobertaConfig(**size, max_position_embeddings=514)
    if family == "xlmr":
        vocabulary = unigram(["<s>", "<pad>", "</s>", "<unk>"], ["<mask>"])
        tokenizer = tf.XLMRobertaTokenizer(vocab=vocabulary, model_max_length=512)
        return tokenizer, tf.XLMRobertaConfig(**size, max_position_embeddings=514)
    if family == "t5":
        tokenizer = tf.T5Tokenizer(
            vocab=unigram(["<pad>", "</s>", "<unk>"]), extra_ids=0, model_max_length=512
        )
        return tokenizer, tf.T5Config(d_model=32, d_kv=8, d_ff=64, num_layers=depth, num_heads=4)
    tokenizer, ids = (
        byte_level(tf.GPT2Tokenizer, ["<|endoftext|>"]),
        {"bos_token_id": 0, "eos_token_id": 0},
    )
    if family == "gpt2":
        return tokenizer, tf.GPT2Config(
            n_embd=32, n_head=4, n_layer=depth, n_positions=512, initializer_range=0.2, **ids
        )
    if family == "mistral":
        return tokenizer, tf.MistralConfig(**size, **ids, num_key_value_heads=2, sliding_window=8)
    if family == "llama":
        return tokenizer, tf.LlamaConfig(
            **size, **ids, num_key_value_heads=2, max_position_embeddings=512
        )
    return _rarer_family(family, size, folder)


def _with_head(config):
    return (
        tf.AutoModelForMaskedLM
        if type(config) in tf.MODEL_FOR_MASKED_LM_MAPPING
        else tf.AutoModelForCausalLM
    )


def build(family, folder, *, depth=3, seed=0, edit=None, head=False):
    """Save a model and its tokenizer in `folder`, after any `edit(model)`, and return the path.

    With `head`, the same model is saved under a language-model head.
    """
    tokenizer, config = _family(family, depth, Path(folder))
    config.vocab_size = len(tokenizer)
    torch.manual_seed(seed)
    model = tf.AutoModel.from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:  # biases start at zero, which would hide their loss
                parameter += 0.1 * torch.randn_like(parameter)
        if edit:
            edit(model)
    if head:
        whole = _with_head(config).from_config(config)
        body = next(part for part in whole.children() if type(part) is type(model))
        body.load_state_dict(model.state_dict(), strict=False)  # which may have no pooler
        model = whole
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def gpt2_with_wordpiece(folder):
    """As Chinese GPT-2s are: its tokenizer is BERT's, which gives token types."""
    build("gpt2", folder, head=True)
    wordpiece().save_pretrained(folder)
    return str(folder)


def encoded(tokenizer, model, text):
    """The tokenizer's output, with a causal model's start token in front if it has one."""
    inputs = tokenizer(text)
    start = tokenizer.bos_token_id
    is_causal = (
        _with_head(model.config) is tf.AutoModelForCausalLM and model.config.model_type != "xlnet"
    )
    if not is_causal:
        return inputs
    ids = inputs["input_ids"]
    return {"input_ids": ids if start in (None, ids[0]) else [start, *ids]}


def plain(name):
    """The tokenizer and the model as a user of transformers loads them: the independent answer."""
    kind = (
        tf.T5EncoderModel
        if tf.AutoConfig.from_pretrained(name).model_type == "t5"
        else tf.AutoModel
    )
    model = kind.from_pretrained(name, attn_implementation="eager", dtype=torch.float32)
    return tf.AutoTokenizer.from_pretrained(name), model.eval()


def plain_call(tokenizer, model, sentence=None, *, ids=None, mask=None):
    """One sentence's states [layer, token, width] and attention [layer, head, query, key]."""
    inputs = encoded(tokenizer, model, sentence) if ids is None else {"input_ids": ids}
    inputs = {**inputs, "attention_mask": mask or [1] * len(inputs["input_ids"])}
    with torch.no_grad():
        out = model(
            **{name: torch.tensor([values]) for name, values in inputs.items()},
            output_hidden_states=True,
            output_attentions=True,
        )
    maps = out.get("attentions")
    return torch.cat(out.hidden_states).numpy(), torch.cat(maps).numpy() if maps else None


def plain_head(name):
    kind = _with_head(tf.AutoConfig.from_pretrained(name))
    return kind.from_pretrained(name, attn_implementation="eager", dtype=torch.float32).eval()


def plain_bits(model, ids):
    """[position, token]: the surprisal of each token of the vocabulary, after each position."""
    with torch.no_grad():
        return -model(input_ids=torch.tensor([ids])).logits[0].double().log_softmax(
            1
        ).numpy() / np.log(2)


def with_template(model, folder, template):
    shutil.copytree(model, folder)
    tokenizer = tf.AutoTokenizer.from_pretrained(folder)
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    return str(folder)


def plain_surprisal(name, texts):
    """For each text, [token] in bits, as the definition reads: one plain call for each token."""
    tokenizer, model = tf.AutoTokenizer.from_pretrained(name), plain_head(name)

    def causal(text):
        ids = encoded(tokenizer, model, text)["input_ids"]
        bits = [np.nan, *(plain_bits(model, ids[:n])[-1, ids[n]] for n in range(1, len(ids)))]
        return np.where(np.isin(ids, tokenizer.all_special_ids), np.nan, bits)

    def masked(text):
        given = tokenizer(text)
        ids, words, bits = np.array(given["input_ids"]), given.word_ids(), []
        for n, word in enumerate(words):
            rest_of_word = [m >= n and other == word for m, other in enumerate(words)]
            shown = np.where(rest_of_word, tokenizer.mask_token_id, ids).tolist()
            bits.append(np.nan if word is None else plain_bits(model, shown)[n, ids[n]])
        return bits

    score = masked if _with_head(model.config) is tf.AutoModelForMaskedLM else causal
    return [np.array(score(text)) for text in texts]


def assert_surprisal(store, name, texts, tolerance=1e-4):
    view = layerbank.open(store).view()
    for row, expected in enumerate(plain_surprisal(name, texts)):
        np.testing.assert_allclose(view.surprisal(row), expected, atol=tolerance)


def worst_error(store, plain, texts):
    """The largest relative error of any layer's states, maps or pooled vectors."""
    view, worst = layerbank.open(store).view(), 0.0
    for row, text in enumerate(texts):
        hidden, attention = plain_call(*plain, text)
        pooled = np.stack(
            [
                [arrays.vectors(view, n, p)[row] for p in ("mean", "first", "last")]
                for n in view.layers
            ]
        )
        expected = np.stack([hidden.mean(1), hidden[:, 0], hidden[:, -1]], axis=1)
        pairs = [(view.hidden(row), hidden), (view.attention(row), attention), (pooled, expected)]
        worst = max(worst, *(stores.error(*pair) for pair in pairs))
    return worst
