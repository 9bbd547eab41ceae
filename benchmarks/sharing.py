"""What running each shared prefix once gains, against the same extraction without sharing.

Hidden states and attention are stored, and times leave out model loading. For minimal pairs, see
`surprisal`.
"""

import statistics

from benchmarks import harness
from benchmarks.extraction import measure
from layerbank import data

GPT2, CHATTY = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"


def main(arguments=None):
    parser = harness.parser(__doc__)
    parser.add_argument(
        "--statements", help="cities.csv of Marks and Tegmark (default: bundled sentences)"
    )
    parser.add_argument(
        "--every", type=int, default=10, help="without sharing, time every nth row and scale"
    )
    parser.add_argument("--only", default="", help="the rows whose names contain this")
    parser.add_argument("--device", default="cpu")
    options, rows = parser.parse_args(arguments), []
    unrelated = statements = list(dict.fromkeys(data.read("verb-nouns").table["sentence"]))
    if options.statements:
        statements = (
            data.read(options.statements, columns={"sentence": "statement"})
            .table["sentence"]
            .tolist()
        )
    prompted = [{"examples": " ".join(statements[:20]), "sentence": text} for text in statements]
    work = {
        "Statements after 20 examples, GPT-2": (
            GPT2,
            prompted,
            {"context": "examples"},
            options.every,
        ),
        "Statements with `--chat`, SmolLM2": (
            CHATTY,
            statements,
            {"chat": True},
            options.every // 3 or 1,
        ),
        "Sentences that share little, GPT-2": (GPT2, unrelated, {}, 1),
    }
    for name, (model, texts, given, every) in work.items():
        if options.only in name:
            ways = [(texts, given), (texts[::every], given | {"shares": False})]
            rounds = [
                [
                    harness.fresh(
                        measure, "layerbank", model, options.device, some, options.folder, way
                    )[0]
                    for some, way in ways
                ]
                for _ in range(options.runs)
            ]
            shared, plain = (
                len(some) / statistics.median(seconds)
                for (some, _), seconds in zip(ways, zip(*rounds, strict=True), strict=True)
            )
            rows.append(
                [
                    name,
                    f"{len(texts):,}",
                    f"{shared:,.1f}",
                    f"{plain:,.1f}",
                    f"{shared / plain:.2f}",
                ]
            )
    harness.print_table(["", "Rows", "Rows a second", "Without sharing", "Times as fast"], rows)
