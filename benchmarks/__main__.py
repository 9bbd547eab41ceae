"""Run the benchmarks, and print their tables as Markdown.

python -m benchmarks [--semeval FILE]   those that the manual quotes, at its sizes
python -m benchmarks NAME [OPTIONS]     one of them; NAME --help lists its options
"""

import importlib
import subprocess
import sys

from benchmarks.harness import hardware

QUOTED = (
    "extraction --runs 1 --sentences 300",
    "pipeline",
    "surprisal --runs 1 -m openai-community/gpt2",
    "sharing --runs 1 --only examples",
    "precision --runs 1 --sentences 20",
    "analyses --runs 1 --only reruns --rerun-rows 500",
    "folds --runs 1 --seeds 1",
    "encoding",
    "sparse",
    "scaling --runs 1",
    "bulk",
    "writes --runs 1",
)
OTHERS = (
    "autoencoders",
    "batches",
    "compact",
    "explore",
    "gpu",
    "loading",
    "probes",
    "reading",
    "sites",
    "sparse_probe",
    "zero_shot",
)
NAMES = sorted([*(command.split()[0] for command in QUOTED), *OTHERS])
READ_SENTENCES = ("extraction", "pipeline", "precision")


def run_quoted(corpus):
    """Each in a process of its own, so that none inherits another's memory."""
    failed = []
    for command in QUOTED:
        words = command.split()
        if words[0] in READ_SENTENCES:
            words += corpus
        if subprocess.call([sys.executable, "-m", "benchmarks", *words]):
            failed.append(words[0])
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}.")


def main(arguments):
    if not arguments or arguments[0] == "--semeval":
        return run_quoted(arguments)
    name, *options = arguments
    if name not in NAMES:
        sys.exit(f"{__doc__}\nNAME is one of: {', '.join(NAMES)}")
    print(f"\n## {name}\n\n{hardware()}\n", flush=True)
    importlib.import_module(f"benchmarks.{name}").main(options)


if __name__ == "__main__":
    main(sys.argv[1:])
