"""What would hold a GPU back, measured on the host alone: its CPU time, its waits, and batch sizes.

The waits and the sizes come from the simulated device, so no figure here is a GPU's speed.
`--release FOLDER` adds a column for an earlier release that is unpacked there.
"""

import copy
import os
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from itertools import cycle
from pathlib import Path

from benchmarks import bulk, harness

LIGHT = {"tokens": False, "attention": False}
WORDS = ["a", "of", "on", "in", "to", "is"]  # each one token of the tiny models
FREE_BYTES = 60 * 10**9
LLAMA_8B = {"depth": 32, "width": 4096, "heads": 32, "is_spread": False}
OFFLOADED_70B = {"depth": 80, "width": 8192, "heads": 64, "is_spread": True}


def free_model(folder, name):
    """An untrained model, one layer deep and 16 wide, with a real model's tokenizer."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    harness.untrained_bert(folder, vocab_size=len(tokenizer), **bulk.SIZES)
    tokenizer.save_pretrained(folder)
    return str(folder)


def cpu_seconds(function, *arguments, **options):
    start = time.process_time()
    function(*arguments, **options)
    return time.process_time() - start


def host_time(model, texts, folder, runs):
    """Microseconds a row: of `extract` less its fixed costs, and of `encode_batch` alone."""
    import transformers

    from layerbank.extract import extract

    def extract_anew(texts):
        with tempfile.TemporaryDirectory(dir=folder) as store:
            return cpu_seconds(extract, texts, store, model, device="cpu", **LIGHT)

    def encode():
        for start in range(0, len(texts), 2048):
            tokenizer.encode_batch(texts[start : start + 2048])

    tokenizer = transformers.AutoTokenizer.from_pretrained(model).backend_tokenizer
    extract_anew(texts[:1])  # which imports all that it needs
    rounds = [
        (extract_anew(texts) - extract_anew(texts[:1]), cpu_seconds(encode)) for _ in range(runs)
    ]
    return [1e6 * statistics.median(times) / len(texts) for times in zip(*rounds, strict=True)]


def waits(model, folder, **options):
    """How often the host waits for the device, on any thread, for each further call of a model."""
    import torch

    from layerbank.extract import extract
    from tests import simulated_streams

    def count(lengths):
        """The waits and the model's calls. Texts this far apart in length share no batch."""
        rows = [
            {"sentence": " ".join([word] * length), "spans": f"0:{len(word)}"}
            for word, length in zip(WORDS, [*lengths, *(n + 1 for n in lengths)], strict=False)
        ]
        called = []
        simulated_streams.waits.clear()
        with torch.nn.modules.module.register_module_forward_hook(
            lambda module, *_: called.append(type(module).__name__)
        ):
            extract(rows, tempfile.mkdtemp(dir=folder), model, device="cuda:0", **options)
        calls = called.count("BertEmbeddings") + called.count("GPT2Block") / 12
        return simulated_streams.waits.total(), calls

    few_waits, few_calls = count([8])
    many_waits, many_calls = count([8, 16, 32])
    return (many_waits - few_waits) / (many_calls - few_calls)


def batch_tokens(model, folder, depth, width, heads, is_spread):
    """The budget for one pooled layer in bfloat16, when a tiny Llama claims these sizes."""
    import torch

    from layerbank.extract import _pipeline, extract

    name = "budget_for" if hasattr(_pipeline, "budget_for") else "_budget"  # as releases call it
    budget_for = getattr(_pipeline, name)
    found = []

    def as_if_large(model, step):
        large = copy.copy(model)
        large.info = replace(model.info, depth=depth, width=width, heads=heads)
        large.is_spread = is_spread
        found.append(budget_for(large, step).tokens)
        return budget_for(model, step)

    setattr(_pipeline, name, as_if_large)
    torch.cuda.mem_get_info = lambda device: (FREE_BYTES, FREE_BYTES)
    options = {"device": "cuda:0", "precision": "bfloat16", "layers": [2], **LIGHT}
    extract(["a cat"], tempfile.mkdtemp(dir=folder), model, **options)
    setattr(_pipeline, name, budget_for)
    return found[0]


def tiny_models(folder):
    import transformers

    from tests import tiny

    transformers.logging.disable_progress_bar()
    return [
        tiny.build(family, Path(folder, family), depth=depth, head=True)
        for family, depth in {"bert": 12, "gpt2": 12, "llama": 3}.items()
    ]


def simulated(bert, gpt2, llama, folder):
    from tests import simulated_cuda

    simulated_cuda.install()
    return {
        "Waits in a batch: BERT's defaults, with targets": waits(bert, folder),
        "Waits in a batch: GPT-2 with `--lens`": waits(gpt2, folder, lens=True),
        "Tokens in a batch: one pooled layer of Llama-8B": batch_tokens(llama, folder, **LLAMA_8B),
        "The same for an offloaded 70B": batch_tokens(llama, folder, **OFFLOADED_70B),
    }


def main(arguments=None):
    parser = harness.parser(__doc__)
    harness.add_model_options(parser, sentences=10_000)
    parser.add_argument("--release", type=Path, help="the folder of another release, to compare")
    parser.add_argument("--only", choices=["time", "simulated"])
    options = parser.parse_args(arguments)
    # Numbered, so that there can be more distinct rows than sentences.
    numbered = zip(range(options.sentences), cycle(harness.read_sentences(options)))
    texts = [f"{text} {number // 1000}" for number, text in numbered]
    texts = list(dict.fromkeys(texts))
    versions = {"Now": None} | ({"Release": options.release} if options.release else {})
    columns = {version: {} for version in versions}
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        os.environ["LAYERBANK_CACHE"] = str(Path(folder, "cache"))
        if options.only != "simulated":
            model = harness.fresh(free_model, Path(folder, "model"), options.model)
        if options.only != "time":
            models = harness.fresh(tiny_models, folder)
        for version, release in versions.items():
            column = columns[version]
            if options.only != "simulated":
                arguments = (model, texts, folder, options.runs)
                whole, encoding = harness.fresh(host_time, *arguments, release=release)
                column["CPU time a row: `--no-tokens --no-attention`"] = f"{whole:.0f} µs"
                column["CPU time a row: `encode_batch`"] = f"{encoding:.0f} µs"
                column["The one over the other"] = f"{whole / encoding:.1f}×"
            if options.only != "time":
                counts = harness.fresh(simulated, *models, folder, release=release)
                column |= {name: f"{count:,g}" for name, count in counts.items()}
            print(version, column, file=sys.stderr, flush=True)
    print(f"{len(texts):,} rows, medians of {options.runs}; {FREE_BYTES / 1e9:.0f} GB free\n")
    rows = [[name, *(column[name] for column in columns.values())] for name in columns["Now"]]
    harness.print_table(["", *columns], rows)
