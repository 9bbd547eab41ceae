import numpy as np
import pandas as pd
import pytest

import layerbank
from layerbank.errors import LayerbankError, MissingFeatureError
from layerbank.store import _spans, _vectors, arrays, export
from layerbank.store.format import overlapping
from tests import stores

ROWS = [
    {
        "sentence": "She spilled the beans.",
        "spans": "16:21 4:11",
        "word_spans": "0:3 4:11 12:15 16:21 21:22",
    },
    {"sentence": "Hi", "spans": "0:2"},
    {"sentence": ""},
    {"sentence": "a \u200b =SUM(1) café", "spans": "4:11"},
    {"sentence": "In New York", "word_spans": "0:2 3:11"},
    {"sentence": "Hi"},
    *({"sentence": text} for text in stores.sentences(12)),
]
VALID = [i for i, row in enumerate(ROWS) if row["sentence"]]


@pytest.fixture(params=[False, True], ids=["masked", "causal"])
def made(request, tmp_path, monkeypatch):
    monkeypatch.setattr(_vectors, "_PART_BYTES", 500)
    features = ("hidden", "pooled", "surprisal")
    values = stores.handmade(tmp_path / "s", ROWS, features, causal=request.param, has_words=True)
    return layerbank.open(tmp_path / "s").view(), [values.get(row["sentence"]) for row in ROWS]


def exported(view):
    """[word] The surprisal, as `store export` gives it."""
    path = export(view.store, f"{view.store.location}.parquet", feature="surprisal")
    return pd.read_parquet(path)["surprisal"]


def inside(own, start, stop):
    return [
        t
        for t, (_, a, b, special) in enumerate(own["tokens"])
        if not special and a < stop and b > start
    ]


def surprisal_of(own, start, stop):
    tokens = inside(own, start, stop)
    return own["surprisal"][tokens].sum() if tokens else np.nan


def test_tokens_are_matched_to_spans_in_any_order_and_overlap():
    draw = np.random.default_rng(0)
    for _ in range(100):
        tables = [draw.integers(0, [1, 9, 9, 2], (draw.integers(5), 4), np.int32) for _ in range(3)]
        spans = [draw.integers(0, 12, (draw.integers(4), 2)).tolist() for _ in tables]
        offsets = np.cumsum([0, *map(len, tables)])
        groups = _spans.by_span(
            np.concatenate(tables), offsets, _spans.Spans.of(np.arange(3), spans)
        )
        assert [groups.members[groups.owners == n].tolist() for n in range(groups.count)] == [
            (own + offsets[row]).tolist()
            for row in range(3)
            for own in overlapping(tables[row], spans[row])
        ]


def test_words_are_the_corpus_own_where_it_has_them(made):
    view, values = made
    assert view.word_spans(0) == [(0, 3), (4, 11), (12, 15), (16, 21), (21, 22)]
    assert view.word_spans(3) == [(0, 1), (2, 3), (4, 11), (12, 16)]
    own = values[4]
    expected = own["hidden"][:, inside(own, 3, 11)].astype(float).mean(axis=1)
    np.testing.assert_allclose(view.words(4)[:, 1], expected, atol=1e-6)


def test_blocks_of_word_vectors_hold_every_word_once(made):
    view, _ = made
    words, blocks = arrays.words(view), list(arrays.vector_blocks(view, 1, "word"))
    index, rows, positions, vectors = map(np.concatenate, zip(*blocks, strict=True))
    order = np.argsort(index)
    assert len(blocks) > 2 and index[order].tolist() == list(range(len(words)))
    expected = [(i, n) for i in VALID for n in range(len(view.word_spans(i)))]
    assert list(zip(rows[order], positions[order], strict=True)) == expected
    assert list(zip(words.rows, words.positions, strict=True)) == expected
    np.testing.assert_allclose(
        vectors[order], np.concatenate([view.words(i, [1])[0] for i in VALID]), atol=1e-6
    )
    assert not list(arrays.vector_blocks(view.take([2]), 1, "word"))


@pytest.mark.parametrize("unit", ["token", "word", "last", "content"])
def test_blocks_hold_what_one_call_gives(made, unit):
    view, values = made
    index, rows, positions, vectors = map(
        np.concatenate, zip(*arrays.vector_blocks(view, 1, unit), strict=True)
    )
    np.testing.assert_array_equal(vectors, arrays.vectors(view, 1, unit)[index])
    assert set(rows) == set(VALID) and len(set(index)) == len(index)
    if unit == "token":
        expected = [values[row]["hidden"][1, at] for row, at in zip(rows, positions, strict=True)]
        np.testing.assert_array_equal(vectors, expected)


def test_white_space_counts_towards_the_next_word_or_at_the_end_the_last(tmp_path):
    rows = [
        {"sentence": "to\n\nété in\nit\n", "spans": "4:7 8:13"},
        {"sentence": "\nso on", "spans": "4:6"},
    ]
    first, second = stores.handmade(tmp_path / "s", rows, ["surprisal"]).values()
    view = layerbank.open(tmp_path / "s").view()
    a = first["surprisal"][1:-1, 0]  # to ¶ ¶ été in ¶ it ¶
    b = second["surprisal"][1:-1, 0]  # ¶ so on
    words = [a[0], a[1:4].sum(), a[4], a[5:].sum(), b[:2].sum(), b[2]]
    np.testing.assert_allclose(exported(view), words, rtol=1e-6)
    np.testing.assert_allclose(arrays.target_surprisal(view), [a[1:].sum(), b[2]], rtol=1e-6)
    assert [tokens.tolist() for tokens in view.target_tokens(0)] == [[4], [5, 6, 7]]


def test_surprisal_is_summed_over_words_targets_and_sentences(made):
    view, values = made
    np.testing.assert_array_equal(view.surprisal(0), values[0]["surprisal"][:, 0])
    every = np.concatenate([values[i]["surprisal"][:, 0] for i in VALID])
    np.testing.assert_array_equal(arrays.token_surprisal(view), every)
    words = [surprisal_of(values[i], *span) for i in VALID for span in view.word_spans(i)]
    np.testing.assert_allclose(exported(view), words, rtol=1e-6)
    targets = np.full((len(ROWS), 2), np.nan)
    targets[0] = surprisal_of(values[0], 16, 21), surprisal_of(values[0], 4, 11)
    targets[[1, 3], 0] = surprisal_of(values[1], 0, 2), surprisal_of(values[3], 4, 11)
    targets = pd.DataFrame(targets).sum(axis=1, min_count=1)
    np.testing.assert_allclose(arrays.target_surprisal(view), targets, rtol=1e-6)
    sentences = [
        pd.Series(own["surprisal"][:, 0]).sum(min_count=1) if own else np.nan for own in values
    ]
    np.testing.assert_allclose(arrays.sentence_surprisal(view), sentences, rtol=1e-6)


def test_content_leaves_out_special_tokens_and_a_causal_models_first_unless_it_is_alone(made):
    view, values = made
    vectors = view.pooled(1, "content")
    for i in VALID:
        states = values[i]["hidden"][1].astype(float)
        kept = states[1:-1] if not view.info.causal else states[1:] if len(states) > 1 else states
        np.testing.assert_allclose(vectors[i], kept.mean(axis=0), atol=1e-6)
    assert np.isnan(vectors[2]).all() and view.has("content")


def test_stored_content_is_used_row_by_row(tmp_path):
    stored = stores.handmade(tmp_path, ROWS[:1], ["content"], name="light", causal=True)
    states = stores.handmade(tmp_path, ROWS[1::-1], causal=True)
    expected = [states["Hi"]["hidden"][1, 0], stored[ROWS[0]["sentence"]]["content"][1, 0]]
    np.testing.assert_array_equal(
        layerbank.open(tmp_path).view(dataset="made").pooled(1, "content"), expected
    )


@pytest.mark.parametrize(
    ("causal", "ending"), [(True, "--no-attention --no-tokens"), (False, "--no-attention")]
)
def test_missing_content_asks_for_the_least_that_gives_it(tmp_path, causal, ending):
    stores.handmade(tmp_path, ROWS, ["pooled"], causal=causal)
    view = layerbank.open(tmp_path).view()
    assert not view.has("content")
    with pytest.raises(MissingFeatureError, match=f"org/toy {ending}$"):
        view.pooled(1, "content")


def test_surprisal_is_exported_one_line_a_word(made, tmp_path, monkeypatch):
    monkeypatch.setattr("layerbank.store._surprisal_files._BLOCK_ROWS", 1)
    view, values = made
    table = pd.read_parquet(export(view.store, tmp_path / "w.parquet", feature="surprisal"))
    assert table[table["row"] == 3].drop(
        columns=["surprisal", "corrected"]
    ).to_numpy().tolist() == [
        ["=3", 3, 0, "a", 0, 1, 1],
        ["=3", 3, 1, "\u200b", 2, 3, 0],
        ["=3", 3, 2, "=SUM(1)", 4, 11, 3],
        ["=3", 3, 3, "café", 12, 16, 2],
    ]
    words = [surprisal_of(values[i], *span) for i in VALID for span in view.word_spans(i)]
    np.testing.assert_allclose(table["surprisal"], words, rtol=1e-6)
    assert (
        stores.cli("store", "export", view.store.location, "-o", tmp_path / "w.csv").exit_code == 0
    )
    text = pd.read_csv(tmp_path / "w.csv")
    assert text["word"].tolist() == table["word"].replace("=SUM(1)", "'=SUM(1)").tolist()
    assert text["id"][0] == "'=0"
    np.testing.assert_allclose(text["surprisal"], words, rtol=1e-6)
    with pytest.raises(LayerbankError, match='takes feature="surprisal"'):
        export(view.store, tmp_path / "w.csv", feature="pooled")


def test_an_export_pools_a_causal_model_by_content_and_any_other_by_the_mean(made, tmp_path):
    view, _ = made
    exported = np.load(export(view.store, tmp_path / "v.npy"))
    np.testing.assert_array_equal(
        exported[1], view.pooled(1, "content" if view.info.causal else "mean")
    )


def test_neurox_gets_as_many_words_in_its_index_as_vectors(made, tmp_path):
    import h5py

    view, _ = made
    with h5py.File(export(view.store, tmp_path / "w.hdf5", where={"id": ["=0", "=4"]})) as file:
        assert (
            file["sentence_to_index"][0] == b'{"She spilled the beans .": "0", "In New_York": "1"}'
        )
        assert [file[name].shape[1] for name in "01"] == [5, 2]
