"""What sites, the lens and attribution cost with GPT-2, and the four sites beside nnsight.

Times leave out model loading, and ours include the durable writing. nnsight gets batches of 32 of
like length, and stores nothing. It is no dependency; to include it:

    pip install --target peers nnsight
    PYTHONPATH=peers python -m benchmarks sites
"""

import importlib.util
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import harness

MODEL, SITES = "openai-community/gpt2", ["heads", "attention_out", "neurons", "mlp_out"]
LIGHT = {"tokens": False, "attention": False}
SCORED = LIGHT | {"surprisal": True, "bos": True}
# Each way, with the one that it is compared to.
WAYS = {
    "`--no-tokens`": (LIGHT, ""),
    "`--no-tokens`, four sites": (LIGHT | {"sites": SITES}, "`--no-tokens`"),
    "`--surprisal`": (SCORED, ""),
    "`--attribution`": (SCORED | {"attribution": True}, "`--surprisal`"),
    "`--lens`": (SCORED | {"lens": True}, "`--surprisal`"),
    "Four sites, every token": ({"attention": False, "sites": SITES}, ""),
    "nnsight, four sites": (None, "Four sites, every token"),
}


def nnsight(setting):
    """Seconds, and each site of the longest sentence as [layer, token, width]."""
    import nnsight
    import torch

    model = nnsight.LanguageModel(setting.model, device_map=setting.device, dispatch=True)
    model.tokenizer.padding_side = "right"
    ordered = sorted(setting.sentences, key=lambda text: -len(model.tokenizer(text)["input_ids"]))
    first = []

    def work():
        for start in range(0, len(ordered), 32):
            found = []
            with torch.no_grad(), model.trace(ordered[start : start + 32]) as tracer:
                for block in model.transformer.h:
                    for projection in (block.attn.c_proj, block.mlp.c_proj):
                        found.extend([projection.input, projection.output])
                tracer.stop()  # before the head, which no site needs
            if not first:
                first.extend(
                    torch.stack([values[0] for values in found[n::4]]).cpu().numpy()
                    for n in range(4)
                )

    return setting.time(work), first


def measure(options, device, sentences, folder):
    import dask  # noqa: F401  (like the other imports, not to be timed)

    import layerbank
    from benchmarks import contenders

    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        setting = contenders.Setting(MODEL, device, sentences, Path(scratch))
        if options is None:
            return nnsight(setting)
        options = {"bos": False} | options  # nnsight adds no start token
        seconds = contenders.layerbank(setting, **options)
        bank = layerbank.open(Path(scratch, "store"))
        longest = np.diff(bank.view().offsets).argmax()
        return seconds, [
            bank.view(site=site).hidden(longest) for site in SITES if options.get("tokens", True)
        ]


def main(arguments=None):
    parser = harness.parser(__doc__)
    parser.add_argument("--sentences", type=int, default=1000)
    parser.add_argument(
        "--only", nargs="+", default=[""], help="the rows whose names contain one of these"
    )
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args(arguments)
    options.semeval = None
    sentences, runs = harness.read_sentences(options), {}
    names = [name for name in WAYS if any(part in name for part in options.only)]
    for _ in range(options.runs):
        for name in (
            name for name in names if WAYS[name][0] or importlib.util.find_spec("nnsight")
        ):
            runs.setdefault(name, []).append(
                harness.fresh(measure, WAYS[name][0], options.device, sentences, options.folder)
            )
    seconds, rows = (
        {name: statistics.median(run[0] for run in each) for name, each in runs.items()},
        [],
    )
    for name, time in seconds.items():
        other = WAYS[name][1]
        rows.append(
            [
                name,
                f"{time:.1f} s",
                f"{time / seconds[other]:.2f} times {other}" if other in seconds else "",
            ]
        )
    print(f"{len(sentences):,} sentences, medians of {options.runs}\n")
    harness.print_table(["", "Time", ""], rows)
    if (peer := list(WAYS)[-1]) in runs and WAYS[peer][1] in runs:
        pairs = zip(runs[peer][0][1], runs[WAYS[peer][1]][0][1], strict=True)
        error = max(
            np.linalg.norm(theirs - ours) / np.linalg.norm(theirs) for theirs, ours in pairs
        )
        print(f"\nThe largest relative difference of a site from nnsight's: {error:.1e}")
        if not error < 1e-3:
            sys.exit(1)
