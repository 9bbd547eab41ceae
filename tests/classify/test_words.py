import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import precision_recall_fscore_support

import layerbank
from layerbank import results
from layerbank.classify import evaluate, predict, train
from layerbank.classify.metrics import mark_spans, span_f1
from layerbank.cli import main
from layerbank.errors import LayerbankError
from layerbank.extract import extract
from layerbank.report import report
from layerbank.results.saved import read
from tests.classify.problems import make_splits

WORDS = {"per_word": True, "dataset": "tagged", "layers": [1, 2]}


@pytest.fixture(scope="module")
def corpus(labelled):
    """Long words are entities, and every word has its length."""
    rows = []
    for number, sentence in enumerate(labelled["sentence"]):
        words = sentence.replace(".", " .").split()
        long = [len(word) > 4 for word in words]
        tags = [
            "I-X" if own and i and long[i - 1] else "B-X" if own else "O"
            for i, own in enumerate(long)
        ]
        part = ["train", "train", "dev", "test"][number % 4]
        rows.append(
            {"tokens": words, "tag": tags, "size": [str(len(w)) for w in words], "split": part}
        )
    return pd.DataFrame(rows)


@pytest.fixture(scope="module")
def bank(corpus, tiny_bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("words")
    corpus.to_json(folder / "tagged.jsonl", orient="records", lines=True)
    extract(folder / "tagged.jsonl", folder / "s.zarr", [tiny_bert], attention=False)
    extract(
        ["We hit the roof", "So \u200b cold"],
        folder / "s.zarr",
        [tiny_bert],
        name="new",
        attention=False,
    )
    return layerbank.open(folder / "s.zarr")


@pytest.fixture(scope="module")
def words(corpus):
    return corpus.explode(["tokens", "tag", "size"]).reset_index(names="row")


@pytest.fixture(scope="module")
def out(bank, tmp_path_factory):
    folder = tmp_path_factory.mktemp("out")
    evaluate(bank, out=folder, label="tag", probes=["linear", "logistic", "mlp"], seeds=1, **WORDS)
    return folder


def table_of(out, name, probe):
    return results.load(out, name).query("probe == @probe")


def test_the_linear_probe_on_words_equals_scikit_learn(bank, out, words):
    [fold] = table_of(out, "classify_folds", "linear").itertuples()
    view = bank.view(dataset="tagged")
    vectors = np.concatenate(
        [view.words(row, [int(fold.layer)])[0] for row in range(len(view))]
    ).astype(float)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    seen, test = words["split"] != "test", words["split"] == "test"
    expected = (
        RidgeClassifier(alpha=fold.penalty)
        .fit(vectors[seen], words["tag"][seen])
        .predict(vectors[test])
    )
    rows = table_of(out, "classify_rows", "linear")
    assert (fold.split, fold.n) == ("column:split", test.sum())
    assert (list(rows["word"]), list(rows["predicted"])) == (
        list(words["tokens"][test]),
        list(expected),
    )
    by_class = table_of(out, "classify_classes", "linear")[["precision", "recall", "f1", "n"]]
    truth = words["tag"][test]
    np.testing.assert_allclose(
        by_class.T, precision_recall_fscore_support(truth, expected, zero_division=0)
    )
    counts = table_of(out, "classify_confusion", "linear").set_index(["actual", "predicted"])[
        "count"
    ]
    assert (
        counts.to_dict()
        == pd.Series(list(zip(truth, expected, strict=True))).value_counts().to_dict()
    )


def test_lookup_gives_a_form_its_commonest_label_or_else_the_commonest(out, words):
    seen, test = words[words["split"] != "test"], words[words["split"] == "test"]
    order = list(seen["tag"].value_counts().index)
    known = seen.groupby("tokens")["tag"].agg(lambda tags: max(order, key=list(tags).count))
    expected = test["tokens"].map(known)
    assert expected.isna().any()
    assert list(table_of(out, "classify_rows", "lookup")["predicted"]) == list(
        expected.fillna(order[0])
    )


def test_the_control_is_the_probe_on_one_random_label_for_each_form(
    bank, corpus, out, tiny_bert, tmp_path
):
    table = pd.DataFrame(corpus)
    forms = sorted({word for own in table["tokens"] for word in own})
    drawn = np.random.default_rng(0).choice(
        np.concatenate(table.query("split == 'train'")["tag"].tolist()), len(forms)
    )
    table["tag"] = [[drawn[forms.index(word)] for word in own] for own in table["tokens"]]
    table.to_json(tmp_path / "tagged.jsonl", orient="records", lines=True)
    extract(tmp_path / "tagged.jsonl", tmp_path / "s.zarr", [tiny_bert], attention=False)
    for probe in ("linear", "logistic"):
        options = WORDS | {"layers": [int(table_of(out, "classify_folds", probe)["layer"].item())]}
        alone = evaluate(tmp_path / "s.zarr", label="tag", probes=probe, seeds=1, **options).iloc[
            -1
        ]
        [row] = table_of(out, "classify", probe).itertuples()
        assert row.control == pytest.approx(alone["accuracy"])
        assert row.selectivity == pytest.approx(row.accuracy - row.control)


def test_transfer_for_words_is_a_saved_taggers_score_beside_lookup(bank, tmp_path):
    options = WORDS | {"label": "tag", "layers": [1], "refit": True}
    found = evaluate(bank, probes="means", split="transfer", group="split", seeds=1, **options)
    lookup, means = found.query("train == 'dev' and test == 'test'").to_dict("records")
    train(bank, out=tmp_path, probe="means", where={"split": "dev"}, **options)
    score = predict(tmp_path, bank, dataset="tagged", where={"split": "test"}).attrs["score"]
    assert {name: means[name] for name in score} == pytest.approx(score) and "span_f1" in score
    assert (lookup["probe"], lookup["chosen"], lookup["majority"]) == (
        "lookup",
        True,
        means["majority"],
    )


def test_a_sentences_words_stay_in_one_fold(bank, words):
    rows = words["row"].to_numpy()
    [split] = make_splits(bank.view(dataset="tagged").table, None, "random", "", 1)
    split = split.of_words(rows, np.arange(len(rows)) > 0)
    np.testing.assert_array_equal(split.tested, np.arange(1, len(rows)))
    for fold in map(split.__getitem__, range(5)):
        parts = [set(rows[own]) for own in (fold.train, fold.dev, fold.test)]
        assert sum(map(len, parts)) == len(set.union(*parts)) == 72 and 0 not in [
            *fold.train,
            *fold.dev,
        ]


@pytest.mark.parametrize("probe", ["linear", "logistic", "mlp"])
def test_a_saved_tagger_predicts_what_was_scored_one_line_a_word(bank, out, tmp_path, probe):
    trained = train(bank, out=tmp_path, label="tag", probe=probe, split="column:split", **WORDS)
    assert (
        trained["dev_accuracy"][0] == table_of(out, "classify_folds", probe)["dev_accuracy"].item()
    )
    table = predict(tmp_path, bank, dataset="tagged", where={"split": "test"})
    columns = ["id", "position", "word", "actual", "predicted"]
    assert (
        table[columns].to_numpy().tolist()
        == table_of(out, "classify_rows", probe)[columns].to_numpy().tolist()
    )
    [scores] = table_of(out, "classify", probe)[["n", "accuracy", "macro_f1", "span_f1"]].to_dict(
        "records"
    )
    scores["majority"] = table_of(out, "classify", "majority")["accuracy"].item()
    assert table.attrs["score"] == pytest.approx(scores)
    assert read(tmp_path)[0].stored_features == ("hidden",)
    assert json.loads((tmp_path / "classifier.json").read_text())["version"] == 4
    new = predict(tmp_path, bank, dataset="new")
    assert list(new["word"]) == ["We", "hit", "the", "roof", "So", "\u200b", "cold"]
    np.testing.assert_allclose(new.filter(like="p_").sum(axis=1), 1)


@pytest.mark.slow
def test_the_command_and_the_report_show_tags_beside_numbers(bank, words, tmp_path):
    command = [
        "classify",
        "evaluate",
        bank.location,
        "-o",
        str(tmp_path),
        "--dataset",
        "tagged",
        "--per-word",
    ]
    command += ["--layers", "1", "--seeds", "1"]
    numbers = evaluate(bank, out=tmp_path, label="size", numeric=True, seeds=1, **WORDS).set_index(
        "probe"
    )
    assert list(numbers.index) == ["mean", "lookup", "linear"] and numbers["r2"]["lookup"] > 0.3
    assert "control" not in numbers
    done = CliRunner().invoke(
        main, [*command, "--label", "tag", "--probe", "logistic"], catch_exceptions=False
    )
    assert {"span_f1", "selectivity", "lookup"} <= set(done.stdout.split())
    page = report(tmp_path).read_text(encoding="utf-8")
    assert "for lookup" in page and "for the mean" in page and "Scores for each class" in page
    assert (tmp_path / "classify_confusion.png").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"per_word": False}, "Add per_word=True"),
        ({"label": "split"}, "must name a word column.*'tag', 'size'"),
        ({"dataset": "new"}, "needs a label for each word"),
        ({"group": "size"}, "stay together"),
        ({"features": "pooled"}, "Leave out features="),
        ({"probes": "svm"}, "does not work with per_word=True"),
    ],
)
def test_mistakes_are_named(bank, options, message):
    with pytest.raises(LayerbankError, match=message):
        evaluate(bank, **WORDS | {"label": "tag"} | options)


@pytest.mark.parametrize(
    ("true", "found", "expected"),
    [
        ("B-PER I-PER O B-LOC", "B-PER I-PER O B-LOC", 1),
        ("B-PER I-PER O B-LOC", "B-PER O O B-LOC", 2 / 4),  # a span must end where it should
        ("B-PER I-PER O B-LOC", "I-PER I-PER O I-LOC", 1),  # conlleval lets I open a span
        ("B-PER I-PER O B-LOC", "B-PER B-PER O B-LOC", 2 / 5),
        ("B-PER I-PER O B-LOC", "B-PER I-LOC O O", 0),
        ("O B-PER | B-PER O", "O B-PER | I-PER O", 1),  # no span crosses sentences
        ("B-X | B-X", "I-X | I-X", 1),
        ("B-X E-X S-X", "B-X I-X B-X", 1),
        ("B-X I-X L-X U-X U-X", "B-X I-X I-X B-X I-X", 2 / 5),
        ("B M E S B E", "B M E B M E", 2 / 5),
        ("B I O B", "B I O O", 2 / 3),
        ("O O", "O O", 0),
    ],
)
def test_spans_are_counted_as_conlleval_counts_them(true, found, expected):
    rows = np.concatenate([[row] * len(part.split()) for row, part in enumerate(true.split("|"))])
    true, found = (text.replace("|", " ").split() for text in (true, found))
    tags = pd.Index(sorted({*true, *found}))
    assert span_f1(tags.get_indexer(true), tags.get_indexer(found), tags, rows) == pytest.approx(
        expected
    )


def test_parts_of_speech_and_sizes_mark_no_spans():
    assert all(map(mark_spans, (["B-PER", "I-PER", "O"], ["B", "M", "E", "S"], ["O", "U-PER"])))
    assert not any(map(mark_spans, (["INTJ", "SYM"], ["S", "M", "L"], ["B-PER", "NOUN"])))


def test_words_that_share_a_span_keep_their_forms(tiny_bert, tmp_path):
    lines = ["1 {} PROPN", "2 va VERB", "3-4 al _", "3 a ADP", "4 el DET", "5 mar NOUN"]
    sentence = "".join("{}\t{}\t_\t{}".format(*line.split()) + "\t_" * 6 + "\n" for line in lines)
    (tmp_path / "es.conllu").write_text(
        "".join(sentence.format(name) + "\n" for name in "ABCDEFGHIJ")
    )
    extract(tmp_path / "es.conllu", tmp_path / "s.zarr", [tiny_bert], attention=False)
    options = {"label": "upos", "probes": "linear", "layers": [1], "seeds": 1}
    evaluate(tmp_path / "s.zarr", out=tmp_path / "out", per_word=True, **options)
    rows = table_of(tmp_path / "out", "classify_rows", "lookup")
    assert list(rows["word"][:5]) == ["A", "va", "a", "el", "mar"]
    assert rows.query("position > 0")["correct"].all()


def test_minus_100_is_no_tag_and_bilou_has_spans(tiny_bert, tmp_path, caplog):
    row = {
        "ner": [1, -100, 0, 3],
        "offset": [1, -1, -2, 1],
        "bilou": ["U-PER", "-1", "B-LOC", "L-LOC"],
    }
    row["odd"] = ["B-PER", "X-PER", "O", "O"]
    rows = [{"tokens": [name, "Berg", "New", "York"]} | row for name in "ABCDEFGHIJ"]
    extract(rows, tmp_path / "s.zarr", [tiny_bert], attention=False)
    options = {"per_word": True, "probes": "linear", "layers": [1], "seeds": 1, "refit": True}
    tables = {label: evaluate(tmp_path / "s.zarr", label=label, **options) for label in row}
    assert [table["n"][0] for table in tables.values()] == [30, 40, 30, 40]
    assert tables["bilou"]["span_f1"].notna().all() and tables["bilou"]["span_f1"].iloc[-1] > 0.9
    assert (
        "-1 in 'bilou' is read as no tag" in caplog.text and "no span_f1, as 'X-PER'" in caplog.text
    )
