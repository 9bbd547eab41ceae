"""The host's peak memory in loading and running an untrained LLaMA of 1.1 billion parameters.

It needs 3 GB of disk and 7 GB of memory. The checkpoint is bfloat16, as most are.
"""

import tempfile
from pathlib import Path

from benchmarks import harness

SIZES = {
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "vocab_size": 32000,
}


def build(folder, depth):
    """Returns the number of parameters."""
    import torch
    import transformers

    harness.untrained_bert(folder, num_hidden_layers=1, vocab_size=1)  # for its tokenizer
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES, num_hidden_layers=depth))
    model = model.to(torch.bfloat16).to_empty(device="cpu").requires_grad_(False)
    noise = (0.02 * torch.randn(SIZES["vocab_size"] * SIZES["hidden_size"])).bfloat16()
    for weight in model.parameters():  # drawing every number would take longer than the measurement
        weight.copy_(noise[: weight.numel()].view_as(weight) + (weight.ndim == 1))
    model.save_pretrained(folder)
    return model.num_parameters()


def measure(model, store, precision):
    """Peak megabytes after the imports, and after the run."""
    import transformers.models.llama.modeling_llama  # noqa: F401

    from layerbank.extract import extract

    before = harness.peak_megabytes()
    extract([" ".join(harness.WORDS[:20])], store, model, precision=precision, surprisal=True, device="cpu")
    return before, harness.peak_megabytes()


def main(arguments=None):
    parser = harness.parser(__doc__, runs=False)
    parser.add_argument("--layers", type=int, default=22)
    options, rows = parser.parse_args(arguments), []
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        model = Path(folder, "model")
        count = harness.fresh(build, model, options.layers)
        for precision, size in {"float32": 4, "bfloat16": 2}.items():
            before, peak = harness.fresh(measure, model, Path(folder, precision), precision)
            weights = count * size / 1e6
            megabytes = [f"{value:,.0f} MB" for value in (weights, before, peak)]
            rows.append([precision, *megabytes, f"{peak / weights:.2f}"])
    print(f"{count:,} parameters\n")
    harness.print_table(["Precision", "Weights", "Imports alone", "Peak", "Peak against weights"], rows)
