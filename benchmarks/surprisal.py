"""Surprisal beside minicons, with a causal and a masked model. It fails if the scores differ.

Times leave out model loading, and ours include the durable writing and reading the scores back.
minicons gets batches of 32 in file order. It is no dependency; to include it:

    pip install --no-deps --target peers minicons==0.3.39 wonderwords accelerate
    PYTHONPATH=peers python -m benchmarks surprisal --blimp blimp/data
"""

import importlib.util
import json
import statistics
import sys
import tempfile
from itertools import chain, islice
from pathlib import Path

import numpy as np

from benchmarks import harness

MODELS = ["openai-community/gpt2", "distilbert/distilbert-base-uncased"]
TOLERANCE = 0.01  # bits, for a whole sentence


def read_sentences(folder, pairs):
    """The distinct sentences of so many pairs, taken from each file in turn."""
    if folder is None:
        from layerbank import data

        return list(dict.fromkeys(data.read("verb-nouns").table["sentence"]))[: 2 * pairs]
    files = [path.read_text("utf-8").splitlines() for path in sorted(folder.glob("*.jsonl"))]
    rows = map(json.loads, islice(chain.from_iterable(zip(*files, strict=False)), pairs))
    return list(
        dict.fromkeys(row[side] for row in rows for side in ("sentence_good", "sentence_bad"))
    )


def describe(model, device):
    import transformers

    from layerbank.cluster import choose_device

    config = transformers.AutoConfig.from_pretrained(model)
    return type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING, choose_device(device)


def ours(setting, causal, **options):
    import layerbank
    from benchmarks import contenders

    def read():
        view = layerbank.open(setting.folder / "store").view()
        scores.extend(np.nansum(view.surprisal(row)) for row in range(len(view)))

    scores, light = [], {"tokens": False, "attention": False, "layers": [0]}
    return contenders.layerbank(setting, surprisal=True, **light, **options) + setting.time(
        read
    ), scores


def minicons(setting, causal):
    from minicons import scorer

    model = (scorer.IncrementalLMScorer if causal else scorer.MaskedLMScorer)(
        setting.model, setting.device
    )
    model.tokenizer.batch_encode_plus = model.tokenizer.__call__  # which transformers 5 dropped
    options, scores = {"bos_token": True} if causal else {"PLL_metric": "within_word_l2r"}, []

    def work():
        for start in range(0, len(setting.sentences), 32):
            batch = setting.sentences[start : start + 32]
            scores.extend(
                model.sequence_score(batch, lambda x: -x.sum().item(), base_two=True, **options)
            )

    return setting.time(work), scores


def measure(function, options, model, causal, device, sentences, folder):
    """Seconds, each sentence's bits, and peak megabytes."""
    import dask  # noqa: F401  (like the other imports, not to be timed)
    import transformers

    from benchmarks import contenders

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory(dir=folder) as own:
        result = function(
            contenders.Setting(model, device, sentences, Path(own)), causal, **options
        )
    return *result, harness.peak_megabytes()


def main(arguments=None):
    parser = harness.parser(__doc__)
    parser.add_argument(
        "--blimp", type=Path, help="BLiMP's folder of .jsonl files (default: bundled sentences)"
    )
    parser.add_argument("--pairs", type=int, help="default: 2,000 of BLiMP, or 100 bundled")
    parser.add_argument(
        "-m", "--model", action="append", help="repeatable (default: GPT-2 and DistilBERT)"
    )
    parser.add_argument("--device", help="default: the best there is")
    options, rows, worst = parser.parse_args(arguments), [], 0.0
    sentences = read_sentences(options.blimp, options.pairs or (2000 if options.blimp else 100))
    for model in options.model or MODELS:
        causal, device = harness.fresh(describe, model, options.device)
        ways = {"layerbank": (ours, {})}
        if causal:
            ways["layerbank, without sharing"] = (ours, {"shares": False})
        if importlib.util.find_spec("minicons"):
            ways["minicons"] = (minicons, {})
        # Round after round, so that a drift in the machine's speed falls on all alike.
        setting = (model, causal, device, sentences, options.folder)
        rounds = [
            [harness.fresh(measure, *way, *setting) for way in ways.values()]
            for _ in range(options.runs)
        ]
        seconds = [statistics.median(run[0] for run in runs) for runs in zip(*rounds, strict=True)]
        for name, own, (_, scores, peak) in zip(ways, seconds, rounds[0], strict=True):
            difference = np.abs(np.subtract(scores, rounds[0][-1][1])).max()
            worst = np.maximum(worst, difference)
            speed = [f"{len(sentences) / own:,.1f}", f"{seconds[-1] / own:.2f}"]
            rows.append([model, name, *speed, f"{difference:.1e}", f"{peak:,.0f} MB"])
    print(
        f"{len(sentences):,} sentences on {device}, medians of {options.runs}; "
        "against the last row\n"
    )
    header = [
        "Model",
        "",
        "Sentences a second",
        "Times as fast",
        "Largest difference, bits",
        "Peak memory",
    ]
    harness.print_table(header, rows)
    if not worst <= TOLERANCE:
        sys.exit(f"The scores differ by more than {TOLERANCE} bits.")
