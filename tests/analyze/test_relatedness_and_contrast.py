import numpy as np
import pandas as pd
import pytest
import scipy.stats
from sklearn.metrics import roc_auc_score

import layerbank
from layerbank import analyze, results
from layerbank.errors import LayerbankError
from tests import stores
from tests.analyze import direct

SCORES = [0.5, 3, 2.25, 4, 1, 1, 5, 0, 2, 3.5, 4.5]


@pytest.fixture(scope="module")
def store(tmp_path_factory, pairs, tiny_bert):
    table = pairs.head(11)[["sentence", "paraphrase", "target", "half"]].assign(
        sentence_2=pairs["literal_1"],
        foil=pairs["literal_2"],
        score=SCORES,
        same=[0, 1, 1] * 3 + [0, 0],
    )
    table["Commas"] = [str(score).replace(".", ",") for score in SCORES[:-1]] + ["NA"]
    table.loc[0, "foil"] = table.loc[0, "paraphrase"]
    table.loc[1, "half"] = ""
    path = tmp_path_factory.mktemp("graded") / "store"
    layerbank.extract.extract(
        table, path, tiny_bert, name="d", dtype="float32", attention=False, masked=False
    )
    return path


@pytest.mark.parametrize(
    ("pooling", "standardize"), [(None, False), (None, True), ("mean", True), ("last", False)]
)
def test_relatedness_equals_a_direct_computation(store, tiny_bert, blocks, pooling, standardize):
    table = layerbank.open(store).view().table
    vectors = [
        [
            direct.pooled(tiny_bert, text, 2, pooling)
            if pooling
            else direct.word(tiny_bert, text, spans, 2)
            for text, spans in table[columns].to_numpy()
        ]
        for columns in (["sentence", "spans"], ["sentence_2", "sentence_2_spans"])
    ]
    cosines = direct.cosines(
        *(direct.standardized(*vectors) if standardize else vectors)
    ).diagonal()
    overlap = direct.cosines(*direct.tf_idf(table, "sentence", "sentence_2")).diagonal()
    line = analyze.relatedness(store, pooling=pooling, standardize=standardize).iloc[2]
    expected = {
        "spearman": scipy.stats.spearmanr(cosines, SCORES).statistic,
        "pearson": scipy.stats.pearsonr(cosines, SCORES).statistic,
        "overlap": scipy.stats.spearmanr(overlap, SCORES).statistic,
    }
    direct.assert_line(line, expected)
    assert line["pooling"] == (pooling or "target") and np.isnan(line["auc"])
    line = analyze.relatedness(store, pooling=pooling, standardize=standardize, score="same").iloc[
        2
    ]
    assert line["auc"] == pytest.approx(roc_auc_score(table["same"] == "1", cosines))


def test_scores_are_read_as_spreadsheets_write_them_or_refused(store, tmp_path):
    analyze.relatedness(store, score="commas", out=tmp_path)
    assert (
        results.load(tmp_path, "relatedness_rows").query("layer == 0")["rating"].tolist()
        == SCORES[:-1]
    )
    for score, cause in {"target": "needs numbers", "rating": "no column 'rating'"}.items():
        with pytest.raises(LayerbankError, match=cause):
            analyze.relatedness(store, score=score)


@pytest.mark.parametrize("standardize", [False, True])
def test_contrast_equals_a_direct_computation(store, tiny_bert, blocks, standardize):
    table, columns = layerbank.open(store).view().table, ("sentence", "paraphrase", "foil")

    def correct(sentences, paraphrases, foils):
        gap = (direct.cosines(sentences, paraphrases) - direct.cosines(sentences, foils)).diagonal()
        return pd.Series(np.where(abs(gap) < 1e-6, 0.5, gap > 0))

    vectors = [
        [direct.pooled(tiny_bert, text, 2, "mean") for text in table[own]] for own in columns
    ]
    model = correct(*(direct.standardized(*vectors) if standardize else vectors))
    overlap = correct(*direct.tf_idf(table, *columns))
    lines = analyze.contrast(store, group="half", standardize=standardize).query("layer == 2")
    assert lines["group_value"].tolist() == ["", "a", "b"] and model[0] == 0.5
    for _, line in lines.iterrows():
        rows = table["half"].str.startswith(line["group_value"])
        direct.assert_line(
            line, {"n": rows.sum(), "accuracy": model[rows].mean(), "overlap": overlap[rows].mean()}
        )
    low, high = direct.share_interval(model[rows], table["sentence"][rows])
    direct.assert_line(line, {"ci_low": low, "ci_high": high})


def test_all_runs_both_with_the_pooling_given_and_the_report_shows_them(
    store, tmp_path, quick_figures
):
    assert set(analyze.all(store)["relatedness"]["pooling"]) == {"target"}
    assert stores.cli("analyze", "all", store, "-o", tmp_path, "--pooling", "mean").exit_code == 0
    assert set(results.load(tmp_path, "relatedness")["pooling"]) == {"mean"}
    analyze.contrast(store, group="half", out=tmp_path)
    command = ["relatedness", "--score", "same", "--standardize"]
    assert "overlap" in stores.cli("analyze", *command, store, "-o", tmp_path).stdout
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Each group" in page and "(d, target pooling, standardised, against same)" in page
    assert "<dt>target pooling:</dt>" in page and "concat pooling" not in page
    with pytest.raises(LayerbankError, match="group=: there is no column"):
        analyze.all(store, group="nothing")
