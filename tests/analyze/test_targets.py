import re
import shutil
from itertools import combinations, compress, product

import numpy as np
import pandas as pd
import pytest
import transformers

import layerbank
from layerbank import analyze, results
from layerbank.errors import LayerbankError, MissingFeatureError
from layerbank.report.findings import findings
from tests import tiny
from tests.analyze import direct

COLUMNS = [
    ("sentence", "spans"),
    ("literal_1", "literal_1_spans"),
    ("literal_2", "literal_2_spans"),
]


@pytest.fixture(params=["bert", "gpt2"])
def model(request):
    return request.getfixturevalue(f"tiny_{request.param}")


def by_idiom(table):
    """Each idiom's idiomatic and literal uses, for those with enough of both."""
    for _, rows in table[table["idiom"] != "hit roof"].groupby("idiom"):
        yield [
            list(rows.loc[rows["label"] == label, ["sentence", "spans"]].itertuples(index=False))
            for label in ("idiomatic", "literal")
        ]


def by_row(table):
    for _, row in table[table["literal_2"] != ""].iterrows():
        idiomatic, *literal = ((row[text], row[spans]) for text, spans in COLUMNS)
        yield [idiomatic], literal


def units(bank, model, dataset):
    return list({"pairs": by_row, "uses": by_idiom}[dataset](bank.view(model, dataset).table))


def groups_of(bank, model, dataset):
    """Of `units`. With labels, each is an idiom."""
    table = bank.view(model, dataset).table
    return (
        table.query("literal_2 != ''")["idiom"].to_numpy() if dataset == "pairs" else np.arange(3)
    )


def expected_words(model, units, layer, groups=None):
    def mean_cosine(pairs):
        return np.mean(
            [direct.cosine(*(direct.word(model, *use, layer) for use in pair)) for pair in pairs]
        )

    across = [mean_cosine(product(idiomatic, literal)) for idiomatic, literal in units]
    within = [mean_cosine(combinations(literal, 2)) for _, literal in units]
    return {
        "n": len(units),
        **direct.comparison("idiom_literal", "literal_literal", across, within, groups),
    }


@pytest.mark.parametrize("dataset", ["pairs", "uses"])
def test_words_equals_a_direct_computation(bank, model, dataset, blocks):
    table = analyze.words(bank, models=[model], dataset=dataset, standardize=False)
    assert table["layer"].tolist() == [0, 1, 2, 3]
    assert set(table["unit"]) == {"row" if dataset == "pairs" else "idiom"}
    for layer in range(4):
        found = expected_words(
            model, units(bank, model, dataset), layer, groups_of(bank, model, dataset)
        )
        direct.assert_line(table.iloc[layer], found)


def test_a_token_that_two_targets_share_counts_once(tiny_bert, tiny_bert_b, tmp_path):
    # "water" is one token, and the first two targets are its halves.
    sentences = [
        "water is hot",
        "water was cold",
        "water or cake",
        "water on ice",
        "water to spill",
        "water my cat",
    ]
    table = pd.DataFrame({"sentence": sentences, "spans": "0:2 2:5 6:8", "idiom": list("aaabbb")})
    table["label"] = ["idiomatic", "literal", "literal"] * 2
    store = tmp_path / "store"
    layerbank.extract.extract(table, store, [tiny_bert], dtype="float32", masked=False)
    layerbank.extract.extract(
        table, store, [tiny_bert_b], dtype="float32", masked=False, tokens=False
    )
    with pytest.raises(MissingFeatureError, match="layerbank extract"):
        analyze.words(store)
    lines = analyze.all(store, standardize=False)["words"]  # without the model that lacks tokens
    assert set(lines["model"]) == {"tiny-bert"}
    direct.assert_line(lines.iloc[2], expected_words(tiny_bert, list(by_idiom(table)), 2))


@pytest.mark.parametrize("dataset", ["pairs", "uses"])
def test_attention_equals_a_direct_computation(bank, model, dataset, blocks, tmp_path):
    table = analyze.attention(bank, models=[model], dataset=dataset, out=tmp_path).set_index(
        "layer"
    )
    heads = results.load(tmp_path, "attention_heads").set_index(["layer", "head"])
    causal = "gpt2" in model
    assert table.index.tolist() == [1, 2, 3]
    for layer in table.index:
        measured = [
            [[direct.attention(model, *use, layer, causal) for use in uses] for uses in unit]
            for unit in units(bank, model, dataset)
        ]
        kept = [all(use is not None for uses in unit for use in uses) for unit in measured]
        measured = list(compress(measured, kept))
        groups = groups_of(bank, model, dataset)[kept]
        assert (
            table.loc[layer, "n"]
            == len(measured)
            == (3 if dataset == "uses" else 10 if causal else 11)
        )
        raw, relative, length = (  # each [condition, unit, head]
            np.array(
                [[np.mean([use[i] for use in uses], axis=0) for uses in unit] for unit in measured]
            ).swapaxes(0, 1)
            for i in range(3)
        )
        direct.assert_line(
            table.loc[layer], {"idiom_tokens": length[0].mean(), "literal_tokens": length[1].mean()}
        )
        for suffix, values in {"": raw, "_relative": relative}.items():
            expected = direct.comparison(
                "idiom", "literal", *values.mean(axis=2), groups, suffix=suffix
            )
            direct.assert_line(table.loc[layer], expected)
            for head in range(4):
                expected = direct.comparison(
                    "idiom", "literal", *values[:, :, head], groups, suffix=suffix
                )
                direct.assert_line(heads.loc[layer, head + 1], expected)
    for lines, suffix in product((table, heads), ("", "_relative")):
        corrected = direct.holm(lines[f"p_clustered{suffix}"])
        np.testing.assert_allclose(lines[f"p_clustered_holm{suffix}"], corrected)


def test_adjusted_attention_is_the_difference_at_equal_length_and_position(
    bank, tiny_bert, tmp_path
):
    line = analyze.attention(bank, models=[tiny_bert], dataset="pairs", out=tmp_path).iloc[1]
    view = bank.view(tiny_bert, "pairs", where={"id": [f"p{i}" for i in range(11)]})

    def describe(row, text, spans):
        column, cells = view.with_column(text), view.table.iloc[row]
        length = len(column.tokens(row))
        received = direct.attention(tiny_bert, cells[text], cells[spans], 2, causal=False)[0].mean()
        target = np.concatenate(column.target_tokens(row))
        return received, length, target.mean() / (length - 1), len(target) / length

    uses = np.array([[describe(row, *column) for column in COLUMNS] for row in range(11)])
    y, *covariates = (uses[:, 0] - uses[:, 1:].mean(axis=1)).T
    design = np.column_stack([np.ones(11), *covariates])
    beta = np.linalg.lstsq(design, y)[0]
    error = direct.jackknife(
        lambda rows: np.linalg.lstsq(design[rows], y[rows])[0][0], view.table["idiom"]
    )
    direct.assert_line(line, {"adjusted": beta[0], "t_adjusted": beta[0] / error})
    heads = results.load(tmp_path, "attention_heads").query("layer == 2")
    assert heads["adjusted"].mean() == pytest.approx(beta[0], abs=1e-6)


@pytest.mark.parametrize("columns", [[], ["idiom"]])
def test_two_rows_repeated_are_no_finding(pairs, tiny_bert, tmp_path, columns):
    two = pairs.head(2).drop(columns=["id", *columns])
    layerbank.extract.extract(two, tmp_path / "store", [tiny_bert], name="two", masked=False)
    many = pd.concat([two] * 20, ignore_index=True)
    layerbank.extract.extract(many, tmp_path / "store", [tiny_bert], name="many", masked=False)
    for analysis in (analyze.similarity, analyze.words, analyze.attention):
        once = analysis(tmp_path / "store", dataset="two")
        table = analysis(tmp_path / "store", dataset="many", out=tmp_path)
        assert set(table["clusters"]) == {2}
        tests = ["t", "p_clustered", "p_clustered_holm", "ci_low", "ci_high"]
        np.testing.assert_allclose(table[tests], once[tests], rtol=2e-3)
        assert once[["ci_low", "ci_high"]].abs().max(axis=None) <= (
            1 if analysis is analyze.attention else 2
        )
        significant = (once.filter(regex="holm(_relative)?$").iloc[:, -1] < 0.05).sum()
        expected = f" in {significant} of" if significant else " no layer shows"
        assert expected in findings(tmp_path, [analysis.__name__])[0]


def test_every_one_of_three_targets_counts(uses, tiny_bert, tmp_path):
    table = uses[uses["idiom"].isin(["blow whistle", "pull plug"])].drop(columns="target")
    words = [
        [word.span() for word in re.finditer(r"\w+", sentence)] for sentence in table["sentence"]
    ]
    table["spans"] = [
        " ".join(f"{start}:{stop}" for start, stop in spans[0:5:2]) for spans in words
    ]
    layerbank.extract.extract(table, tmp_path / "store", [tiny_bert], dtype="float32")
    tables = analyze.all(tmp_path / "store", standardize=False, out=tmp_path)
    direct.assert_line(tables["words"].iloc[2], expected_words(tiny_bert, list(by_idiom(table)), 2))
    use = table.iloc[0][["sentence", "spans"]]
    received = (
        results.load(tmp_path, "attention_rows").query("row == 0 and layer == 2")["idiom"].item()
    )
    assert received == pytest.approx(
        direct.attention(tiny_bert, *use, 2, causal=False)[0].mean(), abs=1e-5
    )
    for line in results.load(tmp_path, "shift_rows").query("row == 0 and layer == 2").itertuples():
        assert line.cosine == pytest.approx(
            direct.shift(tiny_bert, *use, 2, line.against), abs=1e-5
        )


def test_each_head_of_each_row_is_saved_under_its_id(bank, tiny_bert, blocks, tmp_path):
    analyze.attention(bank, models=[tiny_bert], dataset="pairs", out=tmp_path)
    rows = results.load(tmp_path, "attention_heads_rows")
    found = rows.query("id == 'p9' and layer == 2")
    assert len(rows) == 11 * 3 * 4
    assert found["head"].tolist() == [1, 2, 3, 4]
    assert set(found["expression"]) == {"pull the plug"}
    raw, relative, _ = direct.attention(
        tiny_bert, "They pulled the plug on it.", "5:11 16:20", 2, causal=False
    )
    np.testing.assert_allclose(found[["idiom", "idiom_relative"]].T, [raw, relative], atol=1e-5)


def test_idioms_without_enough_rows_are_counted(bank, tmp_path, caplog):
    analyze.words(bank, dataset="uses", out=tmp_path)
    assert "2 rows of 1 idiom with no idiomatic row or fewer than two literal ones" in caplog.text
    assert "1 row labelled neither idiomatic nor literal" in caplog.text
    assert results.runs(tmp_path, "words")[0]["rows"] == 11


def test_a_literal_row_with_controls_is_not_taken_for_an_idiom(pairs, tiny_bert, tmp_path):
    table = pairs.head(4).assign(label=["idiomatic", "literal", "idiomatic", "idiomatic"])
    layerbank.extract.extract(table, tmp_path / "store", [tiny_bert], masked=False)
    analyze.words(tmp_path / "store", out=tmp_path)
    assert set(results.load(tmp_path, "words_rows")["id"]) == {"p0", "p2", "p3"}


def test_with_controls_two_unknown_labels_need_to_be_explained(pairs, tiny_bert, tmp_path):
    store = tmp_path / "store"
    layerbank.extract.extract(
        pairs.head(4).assign(label=["1", "0", "", "1"]), store, [tiny_bert], masked=False
    )
    for analysis in (analyze.words, analyze.attention):
        with pytest.raises(LayerbankError, match="idiomatic="):
            analysis(store)
    analyze.words(store, idiomatic="1", out=tmp_path)
    assert set(results.load(tmp_path, "words_rows")["id"]) == {"p0", "p2", "p3"}
    assert set(analyze.words(store, where={"label": "1"})["n"]) == {2}


def test_with_controls_a_third_label_is_refused(pairs, tiny_bert, tmp_path):
    table = pairs.head(4).assign(label=["1", "0", "2", "1"])
    layerbank.extract.extract(table, tmp_path / "store", [tiny_bert], masked=False)
    with pytest.raises(LayerbankError, match="which of the labels '1', '0', '2' mean idiomatic"):
        analyze.words(tmp_path / "store")


def test_a_columns_name_does_not_change_its_groups(pairs, uses, tiny_bert, tmp_path):
    for name, table in {"pairs": pairs, "uses": uses}.items():
        renamed = table.assign(family=table["idiom"])
        if name == "pairs":
            renamed = renamed.drop(columns="idiom")
        for dataset, rows in {name: table, f"{name} renamed": renamed}.items():
            layerbank.extract.extract(rows, tmp_path / "store", tiny_bert, name=dataset)
        by_default = analyze.all(tmp_path / "store", dataset=name)
        named = analyze.all(tmp_path / "store", dataset=f"{name} renamed", group="Family")
        for analysis in set(by_default) - {"layers"}:
            tests = list(by_default[analysis].filter(regex="^p_|^ci_|_margin|^t$|clusters"))
            pd.testing.assert_frame_equal(named[analysis][tests], by_default[analysis][tests])


def two_samples(values, is_literal, idioms):
    def gap(rows):
        return values[rows & is_literal].mean() - values[rows & ~is_literal].mean()

    return {
        "literal": values[is_literal].mean(),
        "idiomatic": values[~is_literal].mean(),
        "t": gap(True) / direct.jackknife(gap, idioms),
        "literal_margin": direct.margin(values[is_literal], idioms[is_literal]),
    }


def test_shift_equals_a_direct_computation(bank, model, blocks, caplog):
    table = analyze.shift(bank, models=[model], dataset="uses")
    rows = bank.view(model, "uses").table
    assert set(table["against"]) == ({"static"} if "gpt2" in model else {"static", "masked"})
    assert ("no mask token" in caplog.text) == ("gpt2" in model)
    for _, line in table.iterrows():
        literal, idiomatic = (
            [
                direct.shift(model, row.sentence, row.spans, line["layer"], line["against"])
                for row in rows[rows["label"] == label].itertuples()
            ]
            for label in ("literal", "idiomatic")
        )
        values = pd.Series(literal + idiomatic)
        is_literal = np.arange(13) < 8
        idioms = np.concatenate(
            [rows["idiom"][rows["label"] == label] for label in ("literal", "idiomatic")]
        )
        expected = two_samples(values, is_literal, idioms)
        direct.assert_line(
            line, {"n": 13, "n_literal": 8, "n_idiomatic": 5, "clusters": 4, **expected}
        )
    for _, lines in table.groupby("against"):
        np.testing.assert_allclose(lines["p_clustered_holm"], direct.holm(lines["p_clustered"]))


def test_a_model_with_nothing_to_shift_from_does_not_stop_the_others(uses, tiny_bert, tmp_path):
    narrow = shutil.copytree(tiny_bert, tmp_path / "narrow")
    config = transformers.AlbertConfig(
        vocab_size=600, embedding_size=8, num_hidden_layers=1, **tiny.SIZE
    )
    transformers.AlbertModel(config).save_pretrained(narrow)
    layerbank.extract.extract(
        uses, tmp_path / "store", [tiny_bert, narrow], masked=False, attention=False
    )
    assert set(analyze.all(tmp_path / "store")["shift"]["model"]) == {"tiny-bert"}


def test_numeric_labels_need_to_be_explained(bank, uses, tiny_bert, tmp_path):
    table = uses.assign(label=uses["label"].map({"idiomatic": "0", "literal": "1", "": ""}))
    layerbank.extract.extract(table, tmp_path / "store", [tiny_bert], dtype="float32")
    with pytest.raises(LayerbankError, match="idiomatic="):
        analyze.shift(tmp_path / "store")
    expected = analyze.shift(bank, models=[tiny_bert], dataset="uses")
    np.testing.assert_allclose(
        analyze.shift(tmp_path / "store", idiomatic="0")["literal"], expected["literal"], atol=1e-5
    )


def test_one_kind_of_label_cannot_be_compared(bank):
    with pytest.raises(LayerbankError, match="all are labelled literal"):
        analyze.shift(bank, dataset="uses", where={"label": "literal"})
    with pytest.raises(LayerbankError, match="No row is left"):
        analyze.words(bank, dataset="uses", where={"label": "literal"})


def attend_evenly(model):
    for name, weight in model.named_parameters():
        if "Wqkv" in name or "q_proj" in name:
            weight.zero_()


def test_a_difference_in_length_alone_is_no_finding_about_attention(tmp_path):
    model = tiny.build("llama", tmp_path / "model", edit=attend_evenly)
    lengths = np.random.default_rng(0).integers([1, 7, 7], [9, 15, 15], (40, 3))
    rows = pd.DataFrame(lengths, columns=["sentence", "literal_1", "literal_2"])
    rows = rows.map(lambda length: "the cat" + " a" * length).assign(target="cat")
    layerbank.extract.extract(rows, tmp_path / "store", model, dtype="float32")
    table = analyze.attention(tmp_path / "store", group="id", out=tmp_path)
    assert (table["p_clustered_holm"] < 1e-6).all()
    np.testing.assert_allclose(table["adjusted"], 0, atol=1e-6)
    assert "significantly" not in findings(tmp_path)[0]


@pytest.mark.parametrize(
    ("family", "context"), [("modernbert", None), ("mistral", None), ("lfm2", "before")]
)
def test_a_model_that_attends_evenly_to_what_it_sees_has_relative_attention_of_one(
    tmp_path, family, context
):
    model = tiny.build(family, tmp_path / "model", edit=attend_evenly)
    texts = {
        "sentence": "a " * 20 + "cat on a",
        "literal_1": "the cat" + " a" * 25,
        "literal_2": "a cat on a",
    }
    rows = [texts | {"target": "cat", "before": "a cold cat in the water"}]
    layerbank.extract.extract(rows, tmp_path / "store", model, dtype="float32", context=context)
    table = layerbank.analyze.attention(tmp_path / "store")
    np.testing.assert_allclose(table[["idiom_relative", "literal_relative"]], 1, rtol=1e-5)
    assert table["layer"].tolist() == (
        [2] if family == "lfm2" else [1, 2, 3]
    )  # its others have no attention


def test_standardised_words_equal_a_direct_computation(bank, tiny_bert, blocks):
    table = bank.view(tiny_bert, "pairs").table.query("literal_2 != ''")
    columns = {"sentence": "spans", "literal_1": "literal_1_spans", "literal_2": "literal_2_spans"}
    idiom, first, second = direct.standardized(
        *(
            [direct.word(tiny_bert, *row, 2) for row in table[list(own)].to_numpy()]
            for own in columns.items()
        )
    )
    expected = {
        "idiom_literal": np.mean(
            [direct.cosines(idiom, literal).diagonal() for literal in (first, second)]
        ),
        "literal_literal": direct.cosines(first, second).diagonal().mean(),
    }
    direct.assert_line(analyze.words(bank, models=[tiny_bert], dataset="pairs").iloc[2], expected)

    options = {"models": [tiny_bert], "dataset": "uses", "where": {"idiom": "cold feet"}}
    table = bank.views(**options)[0].table
    (uses,) = direct.standardized(
        [direct.word(tiny_bert, *row, 2) for row in table[["sentence", "spans"]].to_numpy()]
    )
    cosines = direct.cosines(uses, uses)
    expected = {"idiom_literal": cosines[0, 1:].mean(), "literal_literal": cosines[1, 2]}
    direct.assert_line(analyze.words(bank, **options).iloc[2], expected)
