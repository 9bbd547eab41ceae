"""What the benchmarks share: fresh processes, the corpus options and Markdown tables."""

import argparse
import importlib
import multiprocessing
import os
import platform
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

WORDS = [f"w{number}" for number in range(2000)]  # of generated sentences


def fresh(function, *arguments, release=None, **options):
    """Call in a new process, so that no measurement inherits another's caches or peak memory.

    `release` is a folder with another release's layerbank, which the process then uses.
    """
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, _start, (release,)) as pool:
        return pool.submit(function, *arguments, **options).result()


def _start(release):
    if release:
        sys.path.insert(0, str(Path(release).absolute()))
        package = importlib.import_module("layerbank")
        sys.path.pop(0)  # so that the benchmarks and the tests stay ours
        if not Path(package.__file__).is_relative_to(Path(release).absolute()):
            raise FileNotFoundError(f"{release} holds no layerbank")
    if os.environ.get("LAYERBANK_SIMULATE_CUDA"):
        from tests import simulated_cuda

        simulated_cuda.install()


def seconds(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def command(*arguments):
    """The seconds that a whole `layerbank` command takes."""
    line = [sys.executable, "-m", "layerbank", *map(str, arguments)]
    return seconds(subprocess.run, line, check=True, capture_output=True)


def usage(*arguments, **process_options):
    """The CPU seconds and peak megabytes of a whole `layerbank` command."""
    command = [sys.executable, "-m", "layerbank", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, **process_options)
        _, status, used = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            sys.exit(output.read())
    return used.ru_utime + used.ru_stime, used.ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    ) / 1e6


def peak_megabytes():
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, getrusage would count the parent's memory too
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e6 / 1024
    )


def _gpus():
    import torch

    return [torch.cuda.get_device_name(number) for number in range(torch.cuda.device_count())]


def hardware():
    from layerbank.cluster import cores

    processor, details = platform.processor(), Path("/proc/cpuinfo")
    if details.exists() and "model name" in details.read_text():
        processor = details.read_text().partition("model name")[2].splitlines()[0].strip("\t: ")
    libraries = ", ".join(
        f"{name} {version(name)}" for name in ("torch", "transformers", "numpy", "zarr")
    )
    return f"{cores()} cores of {processor}; {', '.join(fresh(_gpus)) or 'no GPU'}; {libraries}"


def parser(description, runs=True):
    made = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    made.add_argument(
        "--folder",
        type=Path,
        help="write here, on the disk to measure (default: the temporary one)",
    )
    if runs:
        made.add_argument("--runs", type=int, default=3, help="take medians of this many runs")
    return made


def add_model_options(made, sentences):
    made.add_argument("-m", "--model", default="google-bert/bert-base-uncased")
    made.add_argument("--device", help="default: the best there is")
    made.add_argument(
        "--random-weights", action="store_true", help="needs only the config and the tokenizer"
    )
    made.add_argument(
        "--semeval",
        type=Path,
        help="SemEval-2022's train_zero_shot.csv (default: bundled sentences)",
    )
    made.add_argument(
        "--sentences", type=int, default=sentences, help="the first so many distinct ones"
    )


def read_sentences(options):
    from layerbank import data

    if options.semeval:
        texts = data.read(
            options.semeval, columns={"sentence": "Target"}, where={"Language": "EN"}
        ).table["sentence"]
    else:
        texts = [*data.read("verb-nouns").table["sentence"], *data.read("idioms").table["sentence"]]
    return list(dict.fromkeys(" ".join(text.split()) for text in texts))[: options.sentences]


def print_table(header, rows):
    for row in [header, ["---"] * len(header), *rows]:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def toy_model(depth, width):
    """The record of a model that does not exist, for stores that are written directly."""
    from layerbank.store.format import ModelInfo

    return ModelInfo(
        "0" * 32, "toy", "toy", "0" * 40, True, "float32", None, 1, "toy", depth, width, width, 1,
        False, True, True, 1.0, {},
    )  # fmt: skip


def wide_model(folder):
    """An untrained one-layer model as wide as BERT, to measure all but the forward pass."""
    return untrained_bert(
        folder, vocab_size=len(WORDS) + 5, num_hidden_layers=1, intermediate_size=16
    )


def untrained_bert(folder, head=False, **sizes):
    """BERT-base but for `sizes`, with a token for each of WORDS."""
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    vocabulary = {
        word: i for i, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])
    }
    transformers.BertTokenizer(vocab=vocabulary, model_max_length=512).save_pretrained(folder)
    torch.manual_seed(0)
    kind = transformers.BertForMaskedLM if head else transformers.BertModel
    kind(transformers.BertConfig(**sizes)).save_pretrained(folder)
    return str(folder)
