"""`analyze encoding` on one layer, beside the RidgeCV of scikit-learn and of himalaya.

The vectors are those of generated sentences in an untrained model as wide as BERT. Each response
is a random mixture of them, plus noise. Our time includes reading the store and the responses, the
baseline and the gain. The peers get arrays in memory, the same folds and penalties, and only give
r. himalaya is no dependency: pip install himalaya.
"""

import logging
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import harness

FOLDS = 10
PENALTIES = np.logspace(-2, 8, 11)
NOISE = 2.2  # its deviation, where the signal's is 1
PEERS = ("scikit-learn", "himalaya")


def prepare(folder, rows, responses):
    import layerbank

    logging.disable(logging.WARNING)
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(harness.WORDS, random.integers(2, 7))) for _ in range(rows)]
    model = harness.wide_model(folder / "model")
    layerbank.extract.extract(texts, folder / "store", model, tokens=False, layers=[0])
    vectors = layerbank.open(folder / "store").view().pooled(0)
    np.save(folder / "vectors.npy", vectors)
    vectors = (vectors - vectors.mean(axis=0)) / vectors.std(axis=0) / vectors.shape[1] ** 0.5
    matrix = np.lib.format.open_memmap(folder / "responses.npy", "w+", "f4", (rows, responses))
    for start in range(0, responses, 5000):
        block = matrix[:, start : start + 5000]
        block[:] = vectors @ random.standard_normal((vectors.shape[1], block.shape[1]), "f4")
        block += NOISE * random.standard_normal(block.shape, "f4")
    matrix.flush()


def ours(folder, runs):
    """The median seconds, the mean r and the peak megabytes."""
    from layerbank import analyze

    seconds = []
    for _ in range(runs):
        start = time.perf_counter()
        table = analyze.encoding(
            folder / "store", responses=folder / "responses.npy", out=folder / "out"
        )
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), table["r"][0], harness.peak_megabytes()


def estimator(peer):
    if peer == "himalaya":
        from himalaya.ridge import RidgeCV

        return RidgeCV(PENALTIES, fit_intercept=True)
    from sklearn.linear_model import RidgeCV

    return RidgeCV(PENALTIES, alpha_per_target=True)


def theirs(folder, peer):
    from scipy.stats import pearsonr
    from sklearn.model_selection import KFold
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    vectors = np.load(folder / "vectors.npy")
    responses = np.load(folder / "responses.npy")
    pipeline = make_pipeline(StandardScaler(), estimator(peer))
    start = time.perf_counter()
    scores = []
    for train, test in KFold(FOLDS).split(vectors):
        predicted = pipeline.fit(vectors[train], responses[train]).predict(vectors[test])
        scores.append(pearsonr(predicted, responses[test]).statistic)
    return time.perf_counter() - start, np.mean(scores), harness.peak_megabytes()


def main(arguments=None):
    parser = harness.parser(__doc__)
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--responses", type=int, default=5000)
    parser.add_argument(
        "--peers", nargs="*", choices=PEERS, default=PEERS[:1], help="each runs once; may be none"
    )
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name)
        harness.fresh(prepare, folder, options.rows, options.responses)
        measured = {"layerbank": harness.fresh(ours, folder, options.runs)}
        measured |= {peer: harness.fresh(theirs, folder, peer) for peer in options.peers}
    own_seconds = measured["layerbank"][0]
    print(f"{options.rows:,} rows, 768 dimensions, {options.responses:,} responses\n")
    harness.print_table(
        ["Tool", "Seconds", "Times as long", "Mean r", "Peak MB"],
        [
            [tool, f"{seconds:.2f}", f"{seconds / own_seconds:.1f}", f"{r:.4f}", f"{peak:,.0f}"]
            for tool, (seconds, r, peak) in measured.items()
        ],
    )


if __name__ == "__main__":
    main()
