import numpy as np
import pandas as pd
import pytest

import layerbank
from layerbank import analyze, results
from layerbank.errors import LayerbankError
from layerbank.report.findings import findings
from layerbank.results import tf_idf
from tests import stores
from tests.analyze import direct

CASES = [("bert", "mean"), ("bert", "concat"), ("gpt2", "last"), ("gpt2", "content")]


@pytest.mark.parametrize(("family", "pooling"), CASES)
def test_similarity_and_ranking_equal_a_direct_computation(
    bank, pairs, blocks, request, tmp_path, family, pooling
):
    model = request.getfixturevalue(f"tiny_{family}")
    options = {"models": [model], "dataset": "pairs", "pooling": pooling, "out": tmp_path}
    options["standardize"] = False
    similarity, ranking = analyze.similarity(bank, **options), analyze.ranking(bank, **options)
    cosines, ranks = (results.load(tmp_path, f"{name}_rows") for name in ("similarity", "ranking"))
    used = pairs[pairs["paraphrase"] != ""]
    assert similarity["layer"].tolist() == ranking["layer"].tolist() == [0, 1, 2, 3]
    for layer in range(4):
        pair, baseline, rank = direct.pair_scores(model, used, layer, pooling)
        found = cosines[cosines["layer"] == layer]
        assert found["id"].tolist() == used["id"].tolist()
        np.testing.assert_allclose(found[["pair", "baseline"]].T, [pair, baseline], atol=1e-5)
        np.testing.assert_array_equal(ranks.loc[ranks["layer"] == layer, "rank"], rank)
        direct.assert_line(
            similarity.iloc[layer],
            {"n": 11, **direct.comparison("pair", "baseline", pair, baseline, used["idiom"])},
        )
        expected = {
            "n": 11,
            "mean_rank": rank.mean(),
            "median_rank": np.median(rank),
            "mrr": np.mean(1 / (rank + 1)),
            "top1": np.mean((rank == 0) + (rank == 0.5) / 2),  # at layer 0, two last tokens tie
            "rivals": (9 * 8 + 2 * 7) / 11,  # nine distinct paraphrases, and one sentence has two
            "mean_rank_margin": direct.margin(rank, used["idiom"]),
            "mrr_low": direct.share_interval(1 / (rank + 1), used["idiom"])[0],
        }
        direct.assert_line(ranking.iloc[layer], expected)


def ranks(table, sentences, paraphrases):
    scores, distinct = direct.cosines(sentences, paraphrases), ~table["paraphrase"].duplicated()
    found = []
    for row, sentence in enumerate(table["sentence"]):
        rivals = distinct & ~table["paraphrase"].isin(
            table["paraphrase"][table["sentence"] == sentence]
        )
        gaps = scores[row, rivals] - scores[row, row]
        found.append((gaps > 1e-6).sum() + (abs(gaps) <= 1e-6).sum() / 2)
    return np.array(found)


def test_standardising_and_overlap_equal_a_direct_computation(bank, pairs, tiny_bert, blocks):
    used = pairs[pairs["paraphrase"] != ""]
    options = {"models": [tiny_bert], "dataset": "pairs"}
    columns = ("sentence", "paraphrase")
    vectors = direct.standardized(
        *([direct.pooled(tiny_bert, text, 2, "mean") for text in used[own]] for own in columns)
    )
    overlap = ranks(used, *direct.tf_idf(used, *columns))
    direct.assert_line(
        analyze.similarity(bank, **options).iloc[2],
        {"pair": direct.cosines(*vectors).diagonal().mean()},
    )
    direct.assert_line(
        analyze.ranking(bank, **options).iloc[2],
        {
            "mean_rank": ranks(used, *vectors).mean(),
            "overlap": overlap.mean(),
            "overlap_mrr": np.mean(1 / (overlap + 1)),
        },
    )
    with pytest.raises(LayerbankError, match="one width"):
        analyze.ranking(bank, pooling="concat", standardize=True, **options)
    assert analyze.similarity(bank, pooling="first", **options)["pair"].isna().tolist() == [
        True,
        False,
        False,
        False,
    ]


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("手を切るCafe\u0301", "CAFÉ る 切 を 手", 1),
        ("किताब", "बात", 0),
        ("...", "a", 0),
        ("?", "!", 0),
    ],
)
def test_overlap_finds_the_words_of_any_script(a, b, expected):
    first, second = tf_idf.vectors(pd.DataFrame({"a": [a], "b": [b]}), ["a", "b"])
    assert (first * second).sum() == pytest.approx(expected)


def test_each_model_gets_its_own_pooling_and_all_share_one_finding(bank, tiny_gpt2, tmp_path):
    table = analyze.similarity(bank, dataset="pairs", out=tmp_path)
    poolings = table.groupby("model", sort=False)["pooling"].first()
    assert poolings.tolist() == ["mean", "mean", "content"]
    named = analyze.similarity(bank, models=tiny_gpt2, dataset="pairs", pooling="content")
    np.testing.assert_array_equal(table["pair"].tail(4), named["pair"])
    (finding,) = findings(tmp_path)
    assert finding.startswith("Similarity (pairs, mean pooling and content pooling, standardised)")


def test_a_sentence_is_not_its_own_rival(tmp_path):
    texts = stores.sentences(6)
    rows = {"sentence": texts, "paraphrase": texts[::-1]}  # each pair in both directions
    stores.handmade(tmp_path / "s", rows, texts=tuple(rows))
    vectors = layerbank.open(tmp_path / "s").view().pooled(1)
    cosines = direct.cosines(vectors, vectors[::-1])
    rivals = cosines[~(np.eye(6, dtype=bool) | np.eye(6, dtype=bool)[::-1])].reshape(6, 4)
    tables = analyze.all(tmp_path / "s", standardize=False)
    direct.assert_line(tables["similarity"].iloc[1], {"baseline": rivals.mean()})
    rank = (rivals > cosines.diagonal()[:, None]).sum(axis=1)
    direct.assert_line(tables["ranking"].iloc[1], {"mean_rank": rank.mean(), "rivals": 4})


def test_holm_corrects_within_each_model(bank):
    table = analyze.similarity(bank, dataset="pairs")
    assert table["model"].nunique() == 3
    for _, lines in table.groupby("model"):
        np.testing.assert_allclose(lines["p_clustered_holm"], direct.holm(lines["p_clustered"]))


def test_identical_cls_vectors_tie_and_are_not_tested(bank, tiny_bert):
    options = {"models": [tiny_bert], "dataset": "pairs", "pooling": "first", "standardize": False}
    ranking, similarity = analyze.ranking(bank, **options), analyze.similarity(bank, **options)
    assert ranking.loc[0, "mean_rank"] == pytest.approx(ranking.loc[0, "rivals"] / 2)
    assert ranking.loc[0, "top1"] == pytest.approx(
        (9 / 9 + 2 / 8) / 11
    )  # a tie for first is shared
    assert similarity.loc[0, ["t", "p_clustered", "p_clustered_holm", "effect"]].isna().all()
    np.testing.assert_allclose(
        similarity["p_clustered_holm"][1:], direct.holm(similarity["p_clustered"][1:])
    )
    used = bank.view(tiny_bert, "pairs").table.query("paraphrase != ''")
    pair, _, rank = direct.pair_scores(tiny_bert, used, 2, "first")
    assert (similarity.loc[2, "pair"], ranking.loc[2, "mean_rank"]) == pytest.approx(
        (pair.mean(), rank.mean())
    )


def test_examples_are_the_rows_at_both_ends(bank, pairs, tiny_bert, tmp_path):
    analyze.ranking(bank, models=[tiny_bert], dataset="pairs", standardize=False, out=tmp_path)
    used = pairs[pairs["paraphrase"] != ""]
    pair, _, rank = direct.pair_scores(tiny_bert, used, 1, "mean")
    ordered = used.assign(rank=rank, far=-pair).sort_values(["rank", "far"])["sentence"].tolist()
    examples = results.load(tmp_path, "ranking_examples").query("layer == 1")
    assert examples.query("end == 'best'")["sentence"].tolist() == ordered[:5]
    assert examples.query("end == 'worst'")["sentence"].tolist() == ordered[::-1][:5]


def test_one_row_has_a_cosine_but_no_baseline_or_rank(bank, tiny_bert):
    options = {"models": [tiny_bert], "dataset": "pairs", "where": {"id": "p0"}}
    table = analyze.similarity(bank, **options)
    assert table["pair"].notna().all()
    assert table[["baseline", "t", "p_clustered", "ci_low", "pair_margin"]].isna().all(axis=None)
    with pytest.raises(LayerbankError, match="rival"):
        analyze.ranking(bank, **options)


@pytest.mark.parametrize(
    ("pooling", "cause"), [("first", "causal"), ("concat", "padding token"), ("max", "one of")]
)
def test_a_pooling_that_makes_no_sense_is_refused(bank, tiny_gpt2, pooling, cause):
    with pytest.raises(LayerbankError, match=cause):
        analyze.similarity(bank, models=[tiny_gpt2], dataset="pairs", pooling=pooling)


def test_a_row_skipped_for_one_model_is_left_out_for_all(pairs, tiny_bert, tiny_gpt2, tmp_path):
    table = pairs.head(6).copy()
    table.loc[2, "paraphrase"] = "é" * 300  # one unknown word for WordPiece, 600 bytes for GPT-2
    models = [tiny_bert, tiny_gpt2]
    layerbank.extract.extract(table, tmp_path / "store", models, dtype="float32", on_bad_row="skip")
    assert analyze.similarity(tmp_path / "store", models=[tiny_bert])["n"].eq(6).all()
    found = analyze.similarity(tmp_path / "store", standardize=False, out=tmp_path / "out")
    assert found["n"].eq(5).all()
    rows = results.load(tmp_path / "out", "similarity_rows").query("layer == 3").head(5)
    assert rows["id"].tolist() == ["p0", "p1", "p3", "p4", "p5"]
    assert rows["row"].tolist() == [0, 1, 3, 4, 5]
    pair, baseline, _ = direct.pair_scores(tiny_bert, table.drop(2), 3, "mean")
    np.testing.assert_allclose(rows[["pair", "baseline"]].T, [pair, baseline], atol=1e-5)
    assert results.runs(tmp_path / "out", "similarity")[0]["left_out"] == {
        "skipped in extraction": 1
    }


def test_a_text_in_two_contexts_has_two_vectors(tmp_path):
    rows = {"sentence": ["a cat", "a cat", "ice"], "paraphrase": ["the cat", "the cat", "cold"]}
    stores.handmade(
        tmp_path / "s", rows | {"text_context": ["x", "y", "x"]}, texts=tuple(rows), context="c"
    )
    view = layerbank.open(tmp_path / "s").view()
    cosines = direct.cosines(view.pooled(1), view.with_column("paraphrase").pooled(1))
    expected = {
        "pair": cosines.diagonal().mean(),
        "baseline": cosines[~np.eye(3, dtype=bool)].mean(),
    }
    direct.assert_line(analyze.similarity(tmp_path / "s", standardize=False).iloc[1], expected)
    ranks = (cosines > cosines.diagonal()[:, None]).sum(axis=1)
    direct.assert_line(
        analyze.ranking(tmp_path / "s", standardize=False).iloc[1], {"mean_rank": ranks.mean()}
    )
