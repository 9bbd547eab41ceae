"""The two commands for Natural Stories with GPT-2, beside wordsprobability's surprisal alone.

Times are of whole programs, with imports and loading. wordsprobability is no dependency; to
include it:

    pip install --no-deps --target peers wordsprobability==0.17
    PYTHONPATH=peers python -m benchmarks reading processed_wordinfo.tsv
"""

import importlib.util
import tempfile
from pathlib import Path

from benchmarks import harness
from layerbank import analyze, data

MODEL, COLUMNS = "openai-community/gpt2", {"text": "item", "position": "zone"}


def peer(texts):
    from wordsprobability import get_surprisal_per_word
    from wordsprobability.models.bow_lm import EnglishGpt2Small

    EnglishGpt2Small.model_name = MODEL
    get_surprisal_per_word("\n".join(texts), "gpt2-small")


def main(arguments=None):
    parser = harness.parser(__doc__, runs=False)
    parser.add_argument("table", help="Natural Stories' processed_wordinfo.tsv")
    options, times = parser.parse_args(arguments), {}
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        store, out = Path(folder, "store"), Path(folder, "out")
        flags = f"--format words -m {MODEL} --window 1024 --surprisal --no-tokens".split()
        flags += [f"--column={name}={header}" for name, header in COLUMNS.items()]
        times["`extract`"] = harness.command("extract", options.table, store, *flags)
        times["`analyze reading`"] = harness.command(
            "analyze", "reading", store, "-o", out, "--score", "meanItemRT"
        )
        times["Its table alone"] = harness.seconds(analyze.reading, store, score="meanItemRT")
    if importlib.util.find_spec("wordsprobability"):
        texts = data.read(options.table, format="words", columns=COLUMNS).table["sentence"].tolist()
        times["wordsprobability"] = harness.seconds(harness.fresh, peer, texts)
    harness.print_table(["", "Time"], [[name, f"{spent:.1f} s"] for name, spent in times.items()])
