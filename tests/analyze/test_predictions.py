from functools import cache

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import torch
import transformers

import layerbank
from layerbank import analyze, results
from layerbank.errors import LayerbankError, MissingFeatureError
from tests import stores, tiny
from tests.analyze import direct


@pytest.fixture(scope="module")
def store(tmp_path_factory, pairs, uses, tiny_gpt2):
    path = tmp_path_factory.mktemp("surprisal") / "store"
    minimal = pairs[["sentence", "half"]].assign(foil=pairs["literal_2"])
    for name, table in {
        "pairs": pairs.assign(foil=pairs["literal_1"]),
        "uses": uses,
        "minimal": minimal,
    }.items():
        layerbank.extract.extract(
            table,
            path,
            tiny_gpt2,
            name=name,
            lens=True,
            attribution=True,
            tokens=False,
            attention=False,
        )
    return path


@pytest.fixture(scope="module")
def bits(tiny_gpt2):
    """[token] from a plain call. The start token gets 0."""
    tokenizer, network = (
        direct.load(tiny_gpt2)[0],
        transformers.AutoModelForCausalLM.from_pretrained(tiny_gpt2),
    )

    @cache
    def of(text):
        ids = torch.tensor(tokenizer(text)["input_ids"])
        with torch.no_grad():
            logits = network(ids[None]).logits[0, :-1]
        nats = torch.nn.functional.cross_entropy(logits, ids[1:], reduction="none").numpy()
        return np.append(0, nats / np.log(2))

    return of


def test_preference_equals_a_direct_computation(store, pairs, bits, tmp_path):
    used = pairs[pairs["literal_2"] != ""]
    good, bad = (
        used[column].map(lambda text: bits(text).sum()) for column in ("sentence", "literal_2")
    )
    shorter = (np.sign(used["literal_2"].str.len() - used["sentence"].str.len()) + 1) / 2
    table = analyze.preference(store, dataset="minimal", group="half", out=tmp_path)
    assert table["group_value"].tolist() == ["", "a", "b"] and "layer" not in table
    for _, line in table.iterrows():
        rows = used["half"].str.startswith(line["group_value"])
        direct.assert_line(
            line,
            {
                "n": rows.sum(),
                "accuracy": (good < bad)[rows].mean(),
                "shorter": shorter[rows].mean(),
            },
        )
    np.testing.assert_allclose(
        results.load(tmp_path, "preference_rows")[["sentence", "foil"]].T, [good, bad], rtol=1e-4
    )


def test_surprisal_equals_a_direct_computation_in_both_layouts(store, tiny_gpt2, bits):
    def targets(table, *columns):
        cells = table[list(columns)].to_numpy()
        return np.array(
            [bits(text)[direct.whole_target(tiny_gpt2, text, spans)].sum() for text, spans in cells]
        )

    table = layerbank.open(store).view(dataset="pairs").table.query("literal_2 != ''")
    idiom = targets(table, "sentence", "spans")
    literal = np.mean(
        [targets(table, own, f"{own}_spans") for own in ("literal_1", "literal_2")], axis=0
    )
    direct.assert_line(
        analyze.surprisal(store, dataset="pairs").iloc[0],
        direct.comparison("idiom", "literal", idiom, literal, table["idiom"]),
    )

    table = layerbank.open(store).view(dataset="uses").table.query("idiom != 'hit roof'")
    means = (
        pd.Series(targets(table, "sentence", "spans"))
        .groupby([table["label"], table["idiom"]])
        .mean()
    )
    expected = direct.comparison(
        "idiom", "literal", means["idiomatic"].to_numpy(), means["literal"].to_numpy()
    )
    direct.assert_line(analyze.surprisal(store, dataset="uses").iloc[0], {"n": 3, **expected})


def test_what_is_missing_or_does_not_apply_is_named(store, bank):
    with pytest.raises(LayerbankError, match="false paraphrases"):
        analyze.preference(store, dataset="pairs")
    with pytest.raises(MissingFeatureError, match="--surprisal"):
        analyze.surprisal(bank, dataset="pairs")


def test_all_runs_them_and_the_report_shows_them(store, quick_figures, tmp_path):
    assert {"surprisal", "lens", "attribution"} <= set(
        analyze.all(store, dataset="uses", out=tmp_path)
    )
    assert {"preference", "lens", "attribution"} <= set(
        analyze.all(store, dataset="minimal", out=tmp_path)
    )
    done = stores.cli(
        "analyze", "preference", store, "--dataset", "minimal", "--group", "half", "-o", tmp_path
    )
    assert "Preference (minimal, by half)" in done.stdout
    assert all(
        (tmp_path / f"{name}.png").exists()
        for name in ("surprisal", "preference", "lens", "attribution")
    )
    assert "lead over its foil" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_last_layer_of_the_lens_repeats_surprisal_and_preference(store):
    for dataset in ("pairs", "uses"):
        last, line = (
            analyze.lens(store, dataset=dataset).iloc[-1],
            analyze.surprisal(store, dataset=dataset).iloc[0],
        )
        direct.assert_line(last, line[["idiom", "literal", "t", "p_clustered"]].to_dict())
        assert (last["n_uses"], last["clusters_uses"]) == (line["n"], line["clusters"])
    last, line = (
        analyze.lens(store, dataset="minimal").iloc[-1],
        analyze.preference(store, dataset="minimal").iloc[0],
    )
    direct.assert_line(
        last, {"n": 12, "accuracy": line["accuracy"], "accuracy_low": line["ci_low"]}
    )


@pytest.mark.parametrize("dataset", ["uses", "minimal"])
def test_the_lens_is_averaged_over_the_targets_tokens_or_else_all(store, tiny_gpt2, dataset):
    view, table = layerbank.open(store).view(dataset=dataset), analyze.lens(store, dataset=dataset)
    bits, guessed, true = [], [], []
    for i, row in view.table.iterrows():
        tokens = direct.whole_target(tiny_gpt2, row["sentence"], row.get("spans", "0:99"))
        bits.append(view.lens(i)[:, tokens])
        guessed.append(
            view.guesses(i)
            .query("rank == 1")
            .pivot(index="layer", columns="position")["token"][tokens]
        )
        true += [view.tokens(i)[token] for token in tokens]
    np.testing.assert_allclose(table["surprisal"], np.hstack(bits).mean(axis=1), rtol=1e-5)
    np.testing.assert_allclose(table["top1"], (np.hstack(guessed) == np.array(true)).mean(axis=1))
    assert table["commonest"][0] == pytest.approx(max(map(true.count, true)) / len(true))


def test_attribution_is_averaged_over_targets_or_taken_where_a_pair_first_differs(store, tiny_gpt2):
    def of_targets(view, column):
        cells = view.table[[column, f"{column}_spans".removeprefix("sentence_")]].to_numpy()
        tokens = [direct.whole_target(tiny_gpt2, *row) for row in cells]
        return [
            view.with_column(column).attribution(i)[:, :, each] for i, each in enumerate(tokens)
        ]

    view, table = (
        layerbank.open(store).view(dataset="pairs"),
        analyze.attribution(store, dataset="pairs"),
    )
    assert table["part"].tolist() == ["1", "2", "3", "4", "mlp"] * 3
    np.testing.assert_allclose(
        table["effect"], np.dstack(of_targets(view, "sentence")).mean(axis=2).ravel(), atol=1e-6
    )
    idiom, *literal = (
        np.mean([row.mean(axis=2) for row in of_targets(view.take(range(11)), column)], axis=0)
        for column in ("sentence", "literal_1", "literal_2")
    )
    np.testing.assert_allclose(
        table["difference"], (idiom - np.mean(literal, axis=0)).ravel(), atol=1e-6
    )

    view = layerbank.open(store).view(dataset="minimal").take(range(11))
    foils, gaps = view.with_column("foil"), []
    for i in range(11):
        first = [a == b for a, b in zip(view.tokens(i), foils.tokens(i), strict=False)].index(False)
        gaps.append((view.attribution(i)[:, :, first] - foils.attribution(i)[:, :, first]).ravel())
    table = analyze.attribution(store, dataset="minimal")
    np.testing.assert_allclose(table["effect"], np.mean(gaps, axis=0), atol=1e-6)
    apart = ~view.table[
        "sentence"
    ].duplicated()  # where each row is a cluster, the interval is the usual one
    table = analyze.attribution(
        store, dataset="minimal", where={"id": view.table["id"][apart].tolist()}
    )
    interval = scipy.stats.ttest_1samp(np.array(gaps)[apart], 0).confidence_interval()
    np.testing.assert_allclose(table[["ci_low", "ci_high"]].T, interval, atol=1e-6)


def test_preference_compares_two_replies(tiny_gpt2, tmp_path):
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    model = tiny.with_template(tiny_gpt2, tmp_path / "chat", template)
    rows = [
        {
            column: [{"role": "user", "content": question}, {"role": "assistant", "content": reply}]
            for column, reply in (("sentence", "the cat"), ("foil", "cold water"))
        }
        for question in ("Who is it?", "What is in the sack?")
    ]
    layerbank.extract.extract(
        rows, tmp_path / "s", model, surprisal=True, tokens=False, attention=False
    )
    assert analyze.preference(tmp_path / "s", out=tmp_path)["n"].tolist() == [2]
    tokenizer, network = tiny.plain(tiny_gpt2)[0], tiny.plain_head(tiny_gpt2)
    for row, line in zip(
        rows, results.load(tmp_path, "preference_rows").to_dict("records"), strict=True
    ):
        for column, (question, reply) in row.items():
            before = f"user: {question['content']}\nassistant:"
            ids, start = (
                tokenizer(f"{before} {reply['content']}")["input_ids"],
                len(tokenizer(before)["input_ids"]),
            )
            bits = tiny.plain_bits(network, ids)
            expected = sum(bits[place - 1, ids[place]] for place in range(start, len(ids)))
            assert line[column] == pytest.approx(float(expected), rel=1e-4)


def test_texts_that_an_uncased_model_cannot_tell_apart_tie(tiny_bert, tmp_path):
    texts = stores.sentences(10)
    rows = pd.DataFrame({"sentence": texts, "foil": [text.upper() for text in texts]})
    options = {"tokens": False, "attention": False, "precision": "bfloat16"}
    layerbank.extract.extract(rows, tmp_path / "s", tiny_bert, name="a", surprisal=True, **options)
    rows = rows.assign(paraphrase=texts, sentence=stores.sentences(10, seed=1))
    layerbank.extract.extract(rows, tmp_path / "s", tiny_bert, name="b", **options)
    line = analyze.preference(tmp_path / "s", dataset="a", out=tmp_path).iloc[0]
    assert (line["accuracy"], line["p_clustered_chance"]) == (0.5, 1)
    assert "ran in bfloat16" in results.runs(tmp_path, "preference")[0]["warnings"][0]
    assert set(analyze.contrast(tmp_path / "s", dataset="b")["accuracy"]) == {0.5}
