"""The logistic probe on a treebank's layers, beside scikit-learn's solver in the same search.

Both standardise the training words, weaken the penalty until the development words get worse, train
again with those added, and predict the test words. Both start from vectors in memory, and neither
runs the control task. scikit-learn keeps its defaults, so it stops after 100 steps. The store must
have `upos` and `split`, as from:

    layerbank extract en_ewt-ud-dev.conllu en_ewt-ud-test.conllu ewt.zarr -m MODEL --no-attention

With or without a store, it then gives the peak memory of `classify evaluate` on generated words.
"""

import json
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import harness

TAGS, SENTENCE = 17, 20


def plain(inputs, problem, fold):
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss
    from sklearn.preprocessing import StandardScaler

    from layerbank.classify.probes._logistic import PENALTIES

    scaler = StandardScaler().fit(inputs[fold.train])
    train, dev = scaler.transform(inputs[fold.train]), scaler.transform(inputs[fold.dev])
    truth, tried = problem.labels[fold.dev], []
    for penalty in PENALTIES:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            model = LogisticRegression(C=1 / penalty).fit(train, problem.labels[fold.train])
        loss = log_loss(truth, model.predict_proba(dev), labels=model.classes_)
        tried.append((model.score(dev, truth), -loss, model))
        if len(tried) > 1 and tried[-1][0] < tried[-2][0] and tried[-1][1] < tried[-2][1]:
            break
    best = max(tried, key=lambda one: one[:2])[2]
    scaler = StandardScaler().fit(inputs[fold.seen])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        best.fit(scaler.transform(inputs[fold.seen]), problem.labels[fold.seen])
    return best.predict(scaler.transform(inputs[fold.test]))


def ours(inputs, problem, fold):
    from layerbank.classify.harness import fit_fold
    from layerbank.classify.probes import LOGISTIC

    return fit_fold(LOGISTIC, inputs, problem, fold, 0).outputs.argmax(axis=1)


def speed(store, layers):
    import sklearn.linear_model  # noqa: F401  (before the clock starts)

    import layerbank
    from layerbank.classify.features import WORD
    from layerbank.classify.grouping import Grouping
    from layerbank.classify.problem import build_problem
    from layerbank.classify.splits import Splitter
    from layerbank.classify.task import Task
    from layerbank.results import Run

    view = layerbank.open(store).view()
    run = Run("probes", [view], {}, {})
    splits = Splitter(view.table, Grouping.of(view.table, run.schema), run.warn).by_column(
        "split", [0]
    )
    _, problem = build_problem(run, "upos", Task.of(numeric=False, per_word=True), lambda _: splits)
    problem = replace(problem, refit=True)
    fold, rows, totals = problem.splits[0][0], [], np.zeros((2, 2))
    for layer in layers or view.layers:
        [inputs], cells = WORD.read(view, layer), [layer]
        for total, contender in zip(totals, (plain, ours), strict=True):
            start = np.array([time.perf_counter(), time.process_time()])
            accuracy = np.mean(contender(inputs, problem, fold) == problem.labels[fold.test])
            seconds = np.array([time.perf_counter(), time.process_time()]) - start
            total += seconds
            cells += [f"{seconds[0]:.1f}", f"{accuracy:.4f}"]
        rows.append(cells)
    harness.print_table(["Layer", "scikit-learn, s", "Accuracy", "layerbank, s", "Accuracy"], rows)
    wall, cpu = totals[0] / totals[1]
    print(f"\nlayerbank is {wall:.1f} times as fast, and {cpu:.1f} times by CPU time.\n")


def make_store(folder, words):
    from layerbank.extract import extract

    drawn = np.random.default_rng(0).integers(
        len(harness.WORDS), size=(words // SENTENCE, SENTENCE)
    )
    rows = (
        {"tokens": [harness.WORDS[i] for i in own], "tag": [f"T{i % TAGS}" for i in own]}
        for own in drawn
    )
    (folder / "words.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    model = harness.wide_model(folder / "model")
    extract(folder / "words.jsonl", folder / "words.zarr", [model], attention=False)


def peak(folder, probe, seeds):
    from layerbank.classify import evaluate

    evaluate(
        folder / "words.zarr",
        out=folder / probe,
        label="tag",
        per_word=True,
        probes=probe,
        seeds=seeds,
    )
    return harness.peak_megabytes()


def main(arguments=None):
    parser = harness.parser(__doc__, runs=False)
    parser.add_argument("--store", help="a treebank's; without it, only memory is measured")
    parser.add_argument("--layers", type=int, nargs="+", help="default: all")
    parser.add_argument(
        "--words", type=int, default=200_000, help="for the memory; 0 leaves it out"
    )
    parser.add_argument(
        "--probes", nargs="+", default=["linear", "logistic"], help="for the memory"
    )
    parser.add_argument("--seeds", type=int, default=1, help="for the memory")
    options = parser.parse_args(arguments)
    if options.store:
        harness.fresh(speed, options.store, options.layers)
    if options.words:
        with tempfile.TemporaryDirectory(dir=options.folder) as name:
            harness.fresh(make_store, Path(name), options.words)
            rows = [
                [own, f"{harness.fresh(peak, Path(name), own, options.seeds):,.0f}"]
                for own in options.probes
            ]
        harness.print_table(
            [f"{options.words:,} words of width 768, five random folds", "Peak MB"], rows
        )
