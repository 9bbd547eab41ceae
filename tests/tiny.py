"""Tiny, randomly initialised models of each family, with real tokenizers of each kind."""

import json
import string

import torch
import transformers as tf
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

WORDS = (
    "the a an of on in to and is was he she it we you my his her at with for over about that this not "
    "beans feet roof water cake ice hit cold hot break spill very plug pull blew whistle sack cat"
).split()
JAPANESE = (
    "".join(map(chr, [*range(0x3041, 0x3097), *range(0x30A1, 0x30FB)]))
    + "、。二人腹割話手足頭顔目口水火花油骨"
)
CHARACTERS = string.ascii_lowercase + string.digits + string.punctuation + JAPANESE
SIZE = {"hidden_size": 32, "num_attention_heads": 4, "intermediate_size": 64, "initializer_range": 0.2}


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
    return kind(vocab=model["vocab"], merges=[tuple(pair) for pair in model["merges"]], model_max_length=512)


def unigram(first, last=()):
    pieces = [(piece, 0.0) for piece in first] + [("▁" + word, -2.0) for word in WORDS]
    pieces += [(piece, -5.0) for piece in "▁" + CHARACTERS + string.ascii_uppercase]
    return pieces + [(piece, 0.0) for piece in last]


def _family(family, depth):
    size = {**SIZE, "num_hidden_layers": depth}
    if family == "bert":
        return wordpiece(), tf.BertConfig(**size)
    if family == "distilbert":
        return wordpiece(), tf.DistilBertConfig(
            dim=32, n_heads=4, hidden_dim=64, n_layers=depth, initializer_range=0.2
        )
    if family == "modernbert":
        ids = {"pad_token_id": 0, "cls_token_id": 2, "bos_token_id": 2, "sep_token_id": 3, "eos_token_id": 3}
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
    tokenizer, ids = byte_level(tf.GPT2Tokenizer, ["<|endoftext|>"]), {"bos_token_id": 0, "eos_token_id": 0}
    if family == "gpt2":
        return tokenizer, tf.GPT2Config(
            n_embd=32, n_head=4, n_layer=depth, n_positions=512, initializer_range=0.2, **ids
        )
    if family == "mistral":
        return tokenizer, tf.MistralConfig(**size, **ids, num_key_value_heads=2, sliding_window=8)
    assert family == "llama"
    return tokenizer, tf.LlamaConfig(**size, **ids, num_key_value_heads=2, max_position_embeddings=512)


def build(family, folder, *, depth=3, seed=0, edit=None):
    """Save a model and its tokenizer in `folder`, after `edit(model)` if given, and return the path."""
    tokenizer, config = _family(family, depth)
    config.vocab_size = len(tokenizer)
    torch.manual_seed(seed)
    model = tf.AutoModel.from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:  # biases start at zero, which would hide their loss
                parameter += 0.1 * torch.randn_like(parameter)
        if edit:
            edit(model)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def plain(name):
    """The tokenizer and the model as a user of transformers would load them: the independent answer."""
    kind = tf.T5EncoderModel if tf.AutoConfig.from_pretrained(name).model_type == "t5" else tf.AutoModel
    model = kind.from_pretrained(name, attn_implementation="eager", dtype=torch.float32)
    return tf.AutoTokenizer.from_pretrained(name), model.eval()


def plain_call(tokenizer, model, sentence=None, *, ids=None, mask=None):
    """Hidden states [layer, token, width] and attention [layer, head, query, key] of one sentence."""
    ids = tokenizer(sentence)["input_ids"] if ids is None else ids
    mask = torch.tensor([mask or [1] * len(ids)])
    with torch.no_grad():
        out = model(
            torch.tensor([ids]), attention_mask=mask, output_hidden_states=True, output_attentions=True
        )
    return torch.cat(out.hidden_states).numpy(), torch.cat(out.attentions).numpy()
