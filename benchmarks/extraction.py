"""Extraction beside a plain script, NeuroX, minicons and the floors, on the same sentences.

The peers are no dependencies. To include them:

    pip install --no-deps --target peers neurox==1.0.9 minicons==0.3.39 wonderwords accelerate
    PYTHONPATH=peers python -m benchmarks extraction
"""

import importlib.util
import statistics
import tempfile
from pathlib import Path

from benchmarks import harness

RELEASE = "The other release"


def prepare(options, folder):
    """The model's path, the device and the sentences' token count."""
    import transformers

    from layerbank.cluster import choose_device

    model, tokenizer = options.model, transformers.AutoTokenizer.from_pretrained(options.model)
    if options.random_weights:
        model = str(Path(folder, "model"))
        transformers.AutoModel.from_config(
            transformers.AutoConfig.from_pretrained(options.model)
        ).save_pretrained(model)
        tokenizer.save_pretrained(model)
    tokens = sum(map(len, tokenizer(harness.read_sentences(options))["input_ids"]))
    return model, choose_device(options.device), tokens


def measure(name, model, device, sentences, folder, options):
    from benchmarks import contenders

    with tempfile.TemporaryDirectory(dir=folder) as own:
        return contenders.measure(
            name, contenders.Setting(model, device, sentences, Path(own)), options
        )


def main(arguments=None):
    parser = harness.parser(__doc__)
    harness.add_model_options(parser, sentences=500)
    parser.add_argument("--only", nargs="+", help="the rows whose names contain one of these")
    parser.add_argument("--release", type=Path, help="the folder of another release, to compare")
    options = parser.parse_args(arguments)
    sentences = harness.read_sentences(options)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        model, device, tokens = harness.fresh(prepare, options, folder)
        rows = {
            "layerbank": ("layerbank", {}),
            "layerbank `--no-tokens --no-attention`": (
                "layerbank",
                {"tokens": False, "attention": False},
            ),
            "Plain script": ("plain_script", {}),
        }
        if options.release:
            rows[RELEASE] = ("layerbank", {})
        for name, module in {
            "NeuroX (no attention)": "neurox",
            "minicons (no attention, stores nothing)": "minicons",
        }.items():
            if importlib.util.find_spec(module):
                rows[name] = (module, {})
        if device == "cpu":
            rows["Forward pass alone, stock torch"] = ("forward_pass", {"budget": 1024})
        for budget in (512, 1024) if device == "cpu" else (4096, 16384, 65536):
            rows[f"Forward pass alone, {budget:,} tokens a batch"] = (
                "forward_pass",
                {"budget": budget, "tuned": device == "cpu"},
            )
        rows["Matrix ceiling"] = ("matrix_rate", {"tokens": tokens})
        rows["Raw writes with fsync"] = ("raw_writes", {})
        measured = {
            name: []
            for name in rows
            if name in ("layerbank", RELEASE) or any(x in name for x in options.only or [""])
        }
        # Round after round, so that a drift in the machine's speed falls on all alike.
        for _ in range(options.runs):
            for name, runs in measured.items():
                function, own = rows[name]
                own = {"size": measured["layerbank"][0][1]} if function == "raw_writes" else own
                release = options.release if name == RELEASE else None
                given = (function, model, device, sentences, folder, own)
                runs.append(harness.fresh(measure, *given, release=release))

    corpus = f"{len(sentences):,} sentences, {tokens:,} tokens"
    print(f"{options.model} on {device}: {corpus}, medians of {options.runs}\n")
    medians = {
        name: list(map(statistics.median, zip(*runs, strict=True)))
        for name, runs in measured.items()
    }
    harness.print_table(
        ["", "Tokens a second", "layerbank against it", "Bytes a token", "Peak memory"],
        [
            [
                name,
                f"{tokens / s:,.0f}",
                f"{s / medians['layerbank'][0]:.2f}",
                f"{size / tokens:,.0f}" if size else "",
                f"{peak:,.0f} MB",
            ]
            for name, (s, size, peak) in medians.items()
        ],
    )
