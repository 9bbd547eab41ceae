"""Encoding models against scikit-learn's Ridge and LinearRegression, fold by fold."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.preprocessing import StandardScaler

import layerbank
from layerbank import analyze, results
from layerbank.analyze import _encoding_model, _responses
from layerbank.analyze._encoding_model import correlations
from layerbank.errors import LayerbankError
from tests import stores, tiny
from tests.analyze import direct

PENALTIES = np.logspace(-2, 8, 11)


def ridge(train, scores, test):
    """Each response's prediction, with the penalty that the explicit hat matrix favours."""
    scaler = StandardScaler().fit(train)
    varies = np.ptp(train, axis=0) > 0
    train, test = (scaler.transform(part)[:, varies] for part in (train, test))
    identity = np.eye(len(train))
    centring = identity - 1 / len(train)
    errors = []
    for penalty in PENALTIES:
        residual = centring @ np.linalg.inv(identity + train @ train.T / penalty) @ centring
        errors.append(np.sum((residual @ scores) ** 2, axis=0) / np.trace(residual) ** 2)
    fit = Ridge(PENALTIES[np.argmin(errors, axis=0)], solver="svd").fit(train, scores)
    return fit.predict(test).reshape(len(test), -1)


def by_fold(vectors, covariates, scores, folds):
    """[predictor, fold, response]"""
    found = []
    for fold in np.unique(folds):
        train, test = folds != fold, folds == fold
        base = LinearRegression().fit(covariates[train], scores[train])
        left = scores[train] - base.predict(covariates[train])
        baseline = base.predict(covariates[test])
        alone = ridge(vectors[train], scores[train], vectors[test])
        both = baseline + ridge(vectors[train], left, vectors[test])
        found.append([scipy.stats.pearsonr(p, scores[test])[0] for p in (alone, baseline, both)])
    return np.swapaxes(found, 0, 1)


def line_of(found):
    """From [predictor, fold], with Nadeau and Bengio's variance."""
    alone, baseline, both = found
    gains = both - baseline
    k = len(gains)
    error = np.sqrt(gains.var(ddof=1) * (1 / k + 1 / (k - 1)))
    p = 2 * scipy.stats.t.sf(gains.mean() / error, k - 1)
    return {
        "r": alone.mean(),
        "baseline": baseline.mean(),
        "gain": gains.mean(),
        "ci_low": gains.mean() - scipy.stats.t.ppf(0.975, k - 1) * error,
        "p_clustered": min(p, 1),
    }


def assert_line(line, found):
    wanted = line_of(found)
    assert line[list(wanted)].to_dict() == pytest.approx(wanted, rel=1e-3, abs=1e-5)


def blocks_of(groups):
    blocks = np.array_split(pd.unique(groups), 10)
    return np.argmax([np.isin(groups, block) for block in blocks], axis=0)


@pytest.mark.parametrize(
    ("units", "width", "folds"),
    [(120, 8, 10), (60, 40, 10), (60, 50, 10), (40, 300, 5), (60, 40, 2)],
    ids=["primal", "barely primal", "barely dual", "wide", "primal with few training units"],
)
@pytest.mark.parametrize("repeats", [False, True], ids=["distinct", "repeated vectors"])
def test_every_fold_equals_scikit_learn(units, width, folds, repeats, monkeypatch):
    monkeypatch.setattr(_encoding_model, "BLOCK_VALUES", 3 * units)
    random = np.random.default_rng(0)
    vectors = random.normal(size=(units, 4)) @ random.normal(size=(4, width))
    vectors += random.normal(size=(units, width))
    if repeats:
        vectors[1::3] = vectors[::3][: len(vectors[1::3])]
    covariates = random.normal(size=(units, 3))
    signal = vectors @ random.normal(size=(width, 7)) / width + covariates[:, :1]
    scores = signal + random.normal(size=(units, 7)) * np.logspace(-1, 1, 7)
    vectors[:, 0] = 3000 + 50 * vectors[:, 0]  # as in GPT-2
    vectors[:, 1] = 7
    vectors[3:, 2] = 0  # a sparse feature, which only the first fold has
    covariates[:, 2] = 2 * covariates[:, 1]
    vectors = vectors.astype(np.float32)
    measured = scores * [1e-13, 1, 1, 1, 1, 1, 1e20] + [0, 1e9, 0, 0, 0, 0, 0]

    size = units // folds
    slices = [slice(start, start + size) for start in range(0, units, size)]
    found = correlations(vectors, covariates, slices, lambda part: measured[:, part], 7)
    wanted = by_fold(vectors.astype(float), covariates, scores, np.arange(units) // size)
    np.testing.assert_allclose(found, wanted, atol=2e-4)


def test_a_constant_prediction_has_no_correlation_and_a_constant_response_has_none_defined():
    scores = np.column_stack([np.arange(40.0) % 7, np.full(40, 0.1)])
    folds = [slice(0, 20), slice(20, 40)]
    found = correlations(np.ones((40, 5)), np.ones((40, 1)), folds, lambda _: scores, 2)
    assert (found[:, :, 0] == 0).all()
    assert np.isnan(found[:, :, 1]).all()


def write(store, words, features=("hidden", "pooled", "content", "surprisal")):
    file = store.with_suffix(".csv")
    words.to_csv(file, index=False)
    table = layerbank.data.read(file, format="words").table.drop(columns="id")
    stores.handmade(store, table, features, causal=True, has_words=True)
    return layerbank.open(store).view()


def word_vectors(view, layer):
    return np.concatenate([view.words(row)[layer] for row in range(len(view))]).astype(float)


def word_bits(view):
    bits = []
    for row in range(len(view)):
        ends = [stop for _, stop in view.token_spans(row)]
        first = np.searchsorted(ends, [start for start, _ in view.word_spans(row)], "right")
        bits.append(np.add.reduceat(view.surprisal(row), first))
    return np.concatenate(bits)


def covariates_of(words, *more):
    position = words.groupby("text").cumcount()
    punctuated = words["word"].str.endswith((",", "."))
    base = [words["word"].str.len(), position, np.log(words["frequency"]), punctuated]
    return np.column_stack([*base, *more]).astype(float)


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    """24 texts. `n400` follows layer 1, and `time` only the baseline."""
    random = np.random.default_rng(0)
    texts = np.repeat(np.arange(24), [6, 11, 7] * 8)
    count = len(texts)
    marks = random.choice(["", "", "", ",", "."], count)
    words = pd.DataFrame(
        {"text": texts, "word": np.char.add(random.choice(tiny.WORDS, count), marks)}
    )
    words["frequency"] = random.integers(200, 9000, count)
    words["trial"] = random.random(count)
    view = write(tmp_path_factory.mktemp("encoding") / "s", words)
    words["n400"] = word_vectors(view, 1)[:, :3].sum(axis=1) + random.normal(0, 0.5, count)
    words["time"] = 100 * (marks != "") + 80 * words["trial"] + random.normal(300, 20, count)
    words.loc[[8, 50], "time"] = np.nan
    return words


@pytest.fixture(scope="module")
def view(words, tmp_path_factory):
    return write(tmp_path_factory.mktemp("encoding") / "s", words)


def test_word_columns_equal_a_worked_regression_and_each_keeps_its_own_words(words, view):
    table = analyze.encoding(view, scores=["N400", "time"], covariates="trial")
    covariates = covariates_of(words, words["trial"], word_bits(view))
    for _, line in table.iterrows():
        scores = words[[line["response"]]].to_numpy()
        used = np.isfinite(covariates.sum(axis=1) + scores[:, 0])  # a first word has no surprisal
        vectors = word_vectors(view, line["layer"])[used]
        folds = blocks_of(words["text"][used].to_numpy())
        assert line["n"] == used.sum()
        assert_line(line, by_fold(vectors, covariates[used], scores[used], folds)[:, :, 0])
    assert table["n"].tolist() == [168, 168, 166, 166]
    assert (table["p_clustered_holm"] < 0.05).tolist() == [False, True, False, False]
    np.testing.assert_allclose(table["p_clustered_holm"], direct.holm(table["p_clustered"]))


@pytest.mark.parametrize("items", [20, 4, 1])
def test_folds_of_rows_are_whole_groups_however_these_interleave(tmp_path, items):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"sentence": stores.sentences(80), "item": np.arange(80) % items})
    rows["bold"] = rows["sentence"].str.len() / 9 + random.normal(size=80)
    stores.handmade(tmp_path / "s", rows.astype(str), ["pooled", "surprisal"])
    view = layerbank.open(tmp_path / "s").view()
    line = analyze.encoding(view, scores="bold", group="item", pooling="last").iloc[1]
    bits = [np.nansum(view.surprisal(row)) for row in range(80)]
    covariates = np.column_stack([rows["sentence"].str.len(), bits])
    folds = blocks_of(rows["item"].to_numpy() if items > 1 else np.arange(80))
    vectors = view.pooled(1, "last").astype(float)
    assert_line(line, by_fold(vectors, covariates, rows[["bold"]].to_numpy(), folds)[:, :, 0])
    assert (line["unit"], line["pooling"], line["folds"]) == ("row", "last", len(set(folds)))


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_matrix_gives_what_its_columns_give(words, view, tmp_path, order, monkeypatch):
    monkeypatch.setattr(_responses, "MAPPED_BYTES", 1000)
    monkeypatch.setattr(_encoding_model, "BLOCK_VALUES", 300)
    matrix = words[["n400", "trial", "frequency"]].assign(masked=0).to_numpy(float, copy=True)
    matrix[[8, 50]] = np.nan
    np.save(tmp_path / "bold.npy", np.asarray(matrix, order=order))
    columns = write(tmp_path / "s", words.assign(a=matrix[:, 0], b=matrix[:, 1], c=matrix[:, 2]))
    rows = np.arange(23, 0, -1)  # the matrix stays that of the whole table
    named = analyze.encoding(columns.take(rows), scores=["a", "b", "c"])
    table = analyze.encoding(view.take(rows), responses=tmp_path / "bold.npy", out=tmp_path)

    each = results.load(tmp_path, "encoding_responses")
    measures = ["r", "baseline", "gain"]
    assert each["response"].tolist() == [0, 1, 2, 3] * 2
    assert each.loc[each["response"] == 3, measures].isna().all(axis=None)
    np.testing.assert_allclose(each.dropna(subset="r")[measures], named[measures], atol=1e-5)
    np.testing.assert_allclose(table[measures], named.groupby("layer")[measures].mean(), atol=1e-5)
    best = named.loc[named.groupby("response")["r"].idxmax(), "layer"]
    assert table["best_for"].tolist() == np.bincount(best, minlength=2).tolist()


def test_a_matrix_is_refused_until_the_file_of_words_is_in_order(words, tmp_path, tiny_bert):
    in_order = words.assign(position=words.groupby("text").cumcount())
    np.save(tmp_path / "bold.npy", in_order["n400"])
    file, store = tmp_path / "words.csv", tmp_path / "s"

    in_order.sample(frac=1, random_state=0).to_csv(file, index=False)
    layerbank.extract.extract(file, store, tiny_bert, format="words")
    layerbank.extract.extract(f"{store}#words", store, tiny_bert, surprisal=True)
    layerbank.store.copy(store, tmp_path / "copy.zip")
    for each in (store, tmp_path / "copy.zip"):
        with pytest.raises(LayerbankError, match="unclear which order"):
            analyze.encoding(each, responses=tmp_path / "bold.npy")
    named = analyze.encoding(store, scores="n400", layers=[1])

    in_order.to_csv(file, index=False)
    again = layerbank.extract.extract(file, store, tiny_bert, format="words")
    assert again["texts"].item() == 0
    table = analyze.encoding(store, responses=tmp_path / "bold.npy", layers=[1])
    assert table["r"].item() == pytest.approx(named["r"].item(), abs=1e-5)


def test_a_matrix_may_have_a_line_for_each_row(view, tmp_path):
    lengths = view.table["sentence"].str.len().to_numpy(np.int16)
    np.save(tmp_path / "rows.npy", lengths)
    parts = view.table.index // 4
    store = tmp_path / "s"
    stores.handmade(store, view.table[["sentence"]].assign(part=parts.astype(str)), ["pooled"])
    table = analyze.encoding(store, responses=tmp_path / "rows.npy", group="part")
    assert table["baseline"].tolist() == pytest.approx([1, 1])
    assert table["p_clustered"].tolist() == [1, 1]


def with_value(value):
    matrix = np.ones((192, 5))
    matrix[17, 3] = value
    return matrix


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        (np.ones((190, 3)), "190 lines.*192 words in 24 rows.*table's order.*reading order"),
        (np.ones((3, 192)), "transpose"),
        (with_value(np.nan), r"nan at \[17, 3\]"),
        (np.asfortranarray(with_value(-np.inf)), r"-inf at \[17, 3\]"),
        (with_value(1), "No response in the matrix varies"),
        (np.full((192, 2), np.nan), "only 0 words"),
        (np.ones((192, 2, 2)), r"shape \(192, 2, 2\)"),
        (np.ones((192, 2), complex), "real numbers"),
        (np.ones((192, 2), object), "not a whole .npy file"),
        (np.ones((1, 100_001), bool), "100,001 responses"),
        (b"1,2\n3,4\n", "not a whole .npy file"),
        (b"", "not a whole .npy file"),
        (None, "Cannot read"),
    ],
)
def test_a_bad_matrix_is_refused_with_its_cause(view, tmp_path, matrix, cause):
    file = tmp_path / "bold.npy"
    if isinstance(matrix, bytes):
        file.write_bytes(matrix)
    elif matrix is not None:
        np.save(file, matrix)
    with pytest.raises(LayerbankError, match=cause):
        analyze.encoding(view, responses=file)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "Name what to predict"),
        ({"scores": "n400", "responses": "bold.npy"}, "either"),
        ({"scores": "p600"}, "no column 'p600'"),
        ({"scores": ["n400", "text"]}, "only 'n400'"),
        ({"scores": "text", "covariates": "trial"}, "is a word column"),
        ({"scores": "text"}, "at least 3 rows in each fold"),
        ({"scores": "n400", "covariates": "N400"}, "both"),
        ({"scores": "n400", "pooling": "last"}, "leave out pooling"),
    ],
)
def test_options_that_do_not_fit_are_refused(view, options, cause):
    with pytest.raises(LayerbankError, match=cause):
        analyze.encoding(view, **options)


@pytest.mark.slow
def test_an_untrained_twin_gets_the_trained_models_surprisal(words, tmp_path):
    model = tiny.build("gpt2", tmp_path / "model", depth=1, head=True)
    words.to_csv(tmp_path / "words.csv", index=False)
    for seed in (None, 0):
        options = {"format": "words", "surprisal": seed is None, "random_weights": seed}
        layerbank.extract.extract(tmp_path / "words.csv", tmp_path / "s", model, **options)
    views = layerbank.open(tmp_path / "s").views()
    trained, twin = sorted(views, key=lambda view: view.info.random_weights is not None)
    table = analyze.encoding(tmp_path / "s", scores="n400", layers=[1]).set_index("model")
    alone = analyze.encoding(twin, scores="n400", layers=[1]).iloc[0]

    covariates = covariates_of(words, word_bits(trained))
    used = np.isfinite(covariates).all(axis=1)
    scores = words[["n400"]].to_numpy()[used]
    folds = blocks_of(words["text"][used].to_numpy())
    wanted = by_fold(word_vectors(twin, 1)[used], covariates[used], scores, folds)[:, :, 0]
    assert_line(alone, wanted)
    assert_line(table.loc[twin.model], wanted)
    assert table["surprisal"].tolist() == [trained.model] * 2
    lead = table["gain"][trained.model] - table["gain"][twin.model]
    assert table["advantage"][trained.model] == pytest.approx(lead)


@pytest.mark.slow
def test_the_command_reports_the_gain_and_draws_both_kinds(words, view, tmp_path, quick_figures):
    np.save(tmp_path / "bold.npy", words[["n400"]])
    command = ["analyze", "encoding", view.store.location, "-o", tmp_path]
    printed = stores.cli(*command, "--score", "n400", "--score", "time").stdout
    assert "add significantly to the baseline for 1 of 2 responses" in printed
    assert "for n400 at layer 1" in printed
    printed = stores.cli(*command, "--responses", tmp_path / "bold.npy").stdout
    assert "for the mean response at layer 1" in printed
    assert len(results.load(tmp_path, "encoding")) == 4 + 2
    assert (tmp_path / "encoding_responses.png").exists()
    assert "add nothing significant" in stores.cli(*command, "--score", "time").stdout


@pytest.mark.slow
def test_workers_read_a_site_in_contexts_and_windows_past_a_skipped_row(words, tiny_gpt2, tmp_path):
    rows = words.groupby("text").agg(list).rename(columns={"word": "words"})
    rows = rows[["words", "frequency"]].assign(prompt="the cat")
    rows.loc[2, "prompt"] = "a" * 1_000_001  # over the limit
    options = {"context": "prompt", "window": 12, "sites": "mlp_out", "on_bad_row": "skip"}
    layerbank.extract.extract(rows, tmp_path / "s", tiny_gpt2, layers=[1], **options)
    view = layerbank.open(tmp_path / "s").view(site="mlp_out")
    np.save(tmp_path / "bold.npy", words["time"])
    line = analyze.encoding(view, responses=tmp_path / "bold.npy", workers=2).iloc[0]

    kept = words[words["text"] != 2]
    vectors = np.concatenate([view.words(row, [1])[0] for row in np.flatnonzero(view.valid)])
    used = kept["time"].notna().to_numpy()
    folds = blocks_of(kept["text"][used].to_numpy())
    scores = kept[["time"]].to_numpy()[used]
    wanted = by_fold(vectors[used].astype(float), covariates_of(kept)[used], scores, folds)
    assert_line(line, wanted[:, :, 0])


def test_all_predicts_a_word_column(view):
    wanted = analyze.encoding(view, scores="n400")
    pd.testing.assert_frame_equal(analyze.all(view, score="n400")["encoding"], wanted)
