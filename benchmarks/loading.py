"""Peak memory with a large model and with long texts.

The model is an untrained LLaMA of 1.1 billion parameters, which needs 7 GB of disk and 8 GB of
memory. The long texts run through GPT-2 in windows, and one through an untrained BERT-base with
attention.
"""

import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import harness

SIZES = {
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "vocab_size": 32000,
}


def build(folder, depth, precision):
    """Returns the number of parameters."""
    import torch
    import transformers

    harness.untrained_bert(folder, num_hidden_layers=1, vocab_size=1)  # for its tokenizer
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(
            transformers.LlamaConfig(**SIZES, num_hidden_layers=depth)
        )
    model = model.to(getattr(torch, precision)).to_empty(device="cpu").requires_grad_(False)
    noise = (0.02 * torch.randn(SIZES["vocab_size"] * SIZES["hidden_size"])).bfloat16()
    for weight in model.parameters():  # drawing every number would take longer than the measurement
        weight.copy_(noise[: weight.numel()].view_as(weight) + (weight.ndim == 1))
    model.save_pretrained(folder)
    return model.num_parameters()


def measure(texts, model, store, **options):
    """The tokens, the seconds without loading, the bytes written, and the peak megabytes."""
    from layerbank.extract import extract

    done = extract(texts, store, model, **options).iloc[0]
    return done.tokens, done.seconds, done.bytes, harness.peak_megabytes()


def difference(one, other):
    import layerbank

    one, other = (layerbank.open(store).view().hidden(0) for store in (one, other))
    return np.abs(one - other).max() / np.abs(one).max()


def large_model(folder, options):
    texts, rows = [" ".join(harness.WORDS[n : n + 30]) for n in range(options.sentences)], []
    for saved in ("bfloat16", "float32"):
        count = harness.fresh(build, folder / saved, options.layers, saved)
    ways = [
        ("bfloat16", "bfloat16", None),
        ("bfloat16", "float32", None),
        ("float32", "float32", None),
    ]
    for number, (saved, precision, limit) in enumerate([*ways, ("float32", "float32", "1GB")]):
        placing = {"max_memory": {"cpu": limit}} if limit else {"device": "cpu"}
        timed = saved == "float32"
        tokens, seconds, _, peak = harness.fresh(
            measure,
            texts if timed else texts[:1],
            folder / saved,
            folder / str(number),
            precision=precision,
            **placing,
        )
        speed = f"{tokens / seconds:,.1f}" if timed else ""
        rows.append([saved, precision, f"cpu={limit}" if limit else "", f"{peak:,.0f} MB", speed])
    gap = difference(folder / "2", folder / "3")
    print(f"{count:,} parameters; the last two rows' states differ by {gap:.1e}\n")
    harness.print_table(
        ["Checkpoint", "`--precision`", "`--max-memory`", "Peak", "Tokens a second"], rows
    )


def long_texts(folder, options):
    rows, light = [], {"window": 1024, "layers": [1], "device": "cpu"}
    for count in (10_000, 100_000):
        for tokens in (False, True):
            text, store = (
                "the cat sat on a mat and " * (count // 7) + "slept",
                folder / f"{count}-{tokens}",
            )
            found, _, size, peak = harness.fresh(
                measure, [text], "openai-community/gpt2", store, tokens=tokens, **light
            )
            rows.append(
                [
                    f"{found:,}",
                    "" if tokens else "`--no-tokens`",
                    f"{size / 1e6:,.1f} MB",
                    f"{peak:,.0f} MB",
                ]
            )
    harness.print_table(["Tokens", "", "Written", "Peak"], rows)


def long_attention(folder, options):
    text, rows = " ".join(harness.WORDS[:1998]), []
    model = harness.fresh(harness.untrained_bert, folder / "model", max_position_embeddings=2000)
    settings = Path(model, "tokenizer_config.json")
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"model_max_length": 2000}))
    for attention in (False, True):
        peak = harness.fresh(measure, [text], model, folder / str(attention), attention=attention)[
            -1
        ]
        rows.append(["" if attention else "`--no-attention`", f"{peak:,.0f} MB"])
    print(
        f"One text of 2,000 tokens, whose maps take {4 * 144 * 2000**2 / 1e6:,.0f} MB as float32\n"
    )
    harness.print_table(["", "Peak"], rows)


def main(arguments=None):
    parser = harness.parser(__doc__, runs=False)
    parts = {"model": large_model, "texts": long_texts, "attention": long_attention}
    parser.add_argument("--layers", type=int, default=22, help="of the large model")
    parser.add_argument(
        "--sentences", type=int, default=64, help="of 32 tokens, for the large model"
    )
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args(arguments)
    for name in [options.only] if options.only else parts:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            parts[name](Path(folder), options)
