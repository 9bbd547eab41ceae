import pickle
import shlex
import shutil

import numpy as np
import pytest
import torch

import layerbank
from layerbank.errors import LayerbankError, MissingFeatureError
from layerbank.extract import extract
from layerbank.store._reader import widen
from tests import stores, tiny

ROWS = [
    {
        "sentence": "He hit  the humdinger.",
        "target": "hit humdinger",
        "kind": "a",
        "label": "idiomatic",
    },
    {"sentence": "The cat \u200b sat.", "target": "cat", "kind": "b", "label": "literal"},
    {"sentence": "No target here", "target": "", "kind": "a", "label": "literal"},
    {"sentence": "It is not there.", "target": "bucket", "kind": "b", "label": "literal"},
    {"sentence": "He hit  the humdinger.", "target": "humdinger", "kind": "a", "label": "literal"},
]


@pytest.fixture(scope="module")
def bank(tmp_path_factory, tiny_bert):
    path = tmp_path_factory.mktemp("view") / "store"
    extract(ROWS, path, tiny_bert, dtype="float32", on_bad_row="skip")
    return layerbank.open(path)


@pytest.fixture(scope="module")
def plain(tiny_bert):
    return tiny.plain(tiny_bert)


def test_tokens_and_offsets_are_the_tokenizers(bank, plain):
    view, encoded = bank.view(), plain[0](ROWS[0]["sentence"], return_offsets_mapping=True)
    assert view.tokens(0) == encoded.tokens()
    assert view.token_spans(0) == encoded["offset_mapping"]
    assert view.special(0).tolist() == [token in ("[CLS]", "[SEP]") for token in encoded.tokens()]
    assert view.word_spans(0) == [(0, 2), (3, 6), (8, 11), (12, 22)]
    spelt = ["".join(view.tokens(0)[t].lstrip("#") for t in own) for own in view.target_tokens(0)]
    assert spelt == ["hit", "humdinger"]


def test_words_average_their_pieces_and_a_word_without_tokens_is_nan(bank, plain):
    hidden, _ = tiny.plain_call(*plain, ROWS[1]["sentence"])  # [CLS] the cat s ##a ##t . [SEP]
    words = bank.view().words(1)
    np.testing.assert_allclose(words[:, 1], hidden[:, 2], atol=1e-5)
    assert np.isnan(words[:, 2]).all()
    np.testing.assert_allclose(words[:, 3], hidden[:, 3:7].mean(1), atol=1e-5)


def test_three_kinds_of_target_vector_equal_their_definitions(bank, plain):
    view, (tokenizer, model) = bank.view(), plain
    ids = tokenizer(ROWS[0]["sentence"])["input_ids"]  # [CLS] he hit the h ##u ... ##er . [SEP]
    own = [[2], list(range(4, len(ids) - 2))]
    masked = [
        tokenizer.mask_token_id if i in own[0] + own[1] else token for i, token in enumerate(ids)
    ]
    states = {
        "contextual": tiny.plain_call(*plain, ids=ids)[0][2],
        "masked": tiny.plain_call(*plain, ids=masked)[0][2],
        "static": model.get_input_embeddings().weight.detach().numpy()[ids],
    }
    for kind, vectors in states.items():
        np.testing.assert_allclose(
            view.targets(2, kind)[0], [vectors[t].mean(0) for t in own], atol=1e-5
        )


def test_one_sentence_with_two_sets_of_targets_gets_two_vectors(bank):
    view = bank.view()
    contextual, masked = view.targets(3), view.targets(3, "masked")
    assert not np.allclose(contextual[0, 0], contextual[4, 0], atol=1e-2)
    np.testing.assert_allclose(contextual[0, 1], contextual[4, 0], atol=1e-6)
    # The verb is masked in one copy only.
    assert not np.allclose(masked[0, 1], masked[4, 0], atol=1e-3)


def test_skipped_rows_and_absent_targets_are_nan(bank):
    view = bank.view()
    assert view.valid.tolist() == [True, True, True, False, True]
    assert "bucket" in view.skipped[3]
    assert np.isnan(view.pooled(0)).any(1).tolist() == [False, False, False, True, False]
    assert (~np.isnan(view.targets(1)).any(2)).sum(1).tolist() == [2, 1, 0, 0, 1]
    with pytest.raises(LayerbankError, match=r"Row 3 .*bucket"):
        view.hidden(3)


def test_bulk_reads_equal_reads_row_by_row(bank):
    view = bank.view()
    lazy, offsets, maps = view.to_dask(2), view.offsets, dict(view.iter_attention(2))
    assert lazy.dtype == np.float32 and sorted(maps) == [0, 1, 2, 4] and offsets[3] == offsets[4]
    for row in maps:
        hidden = view.hidden(row, [2])[0]
        np.testing.assert_array_equal(lazy[offsets[row] : offsets[row + 1]].compute(), hidden)
        np.testing.assert_array_equal(maps[row], view.attention(row, [2])[0])
        np.testing.assert_array_equal(view.pooled(2, "first")[row], hidden[0])
        np.testing.assert_array_equal(view.pooled(2, "last")[row], hidden[-1])


def test_selections_keep_rows_and_layers_in_the_order_asked(bank):
    whole = bank.view()
    chosen = bank.view(where={"kind": "a"}).take([2, 0, 0])
    assert chosen.table["id"].tolist() == ["5", "1", "1"] and chosen.rows.tolist() == [4, 0, 0]
    np.testing.assert_array_equal(chosen.targets(1), whole.targets(1)[[4, 0, 0]])
    np.testing.assert_array_equal(whole.hidden(-1, [3, 0]), whole.hidden(4)[[3, 0]])
    assert whole.take([]).pooled(1).shape == (0, 32)


def test_changing_a_views_table_changes_no_other_view(bank):
    table = bank.view().table
    table.loc[0, "sentence"] = "edited"
    assert bank.view().table["sentence"][0] == ROWS[0]["sentence"]


def test_padded_states_equal_those_of_a_padded_call(tmp_path, pairs_csv, tiny_roberta):
    extract(pairs_csv, tmp_path, tiny_roberta, pad_states=True, dtype="float32")
    view, (tokenizer, model) = (
        layerbank.open(tmp_path).view(column="paraphrase"),
        tiny.plain(tiny_roberta),
    )
    encoded = tokenizer(list(view.table["paraphrase"][2:]), padding=True)
    states = view.take([2, 3, 4, 5]).padded(3, len(encoded["input_ids"][0]))
    for own, ids, mask in zip(states, encoded["input_ids"], encoded["attention_mask"], strict=True):
        np.testing.assert_allclose(
            own, tiny.plain_call(tokenizer, model, ids=ids, mask=mask)[0][3], atol=1e-4
        )


@pytest.mark.parametrize(
    "read",
    [
        lambda view: view.attention(0, [2]),
        lambda view: view.targets(2, "masked"),
        lambda view: view.require("pad_states"),
        lambda view: view.pooled(1, "content"),
    ],
)
def test_the_command_that_a_missing_feature_prints_adds_it(tmp_path, tiny_bert, read):
    store = tmp_path / "my store"
    light = {"attention": False, "tokens": False, "masked": False, "layers": [2]}
    extract(ROWS, store, tiny_bert, name="it's #1", on_bad_row="skip", random_weights=3, **light)
    with pytest.raises(MissingFeatureError) as caught:
        read(layerbank.open(store).view())
    command = (
        str(caught.value)
        .partition("Add it with: layerbank ")[2]
        .replace("PATH/TO/tiny-bert", tiny_bert)
    )
    result = stores.cli(*shlex.split(command))
    assert result.exit_code == 0, result.output
    read(layerbank.open(store).view())
    assert layerbank.open(store).models == ["tiny-bert+random3"]
    with pytest.raises(MissingFeatureError, match="no trained language-model head"):
        layerbank.open(store).view().surprisal(0)


def test_the_command_that_adds_surprisal_keeps_the_model_and_the_text_columns(tmp_path, tiny_gpt2):
    extract(
        [{"sentence": "a cat", "aside": "a roof"}], tmp_path, tiny_gpt2, bos=False, texts="aside"
    )
    with pytest.raises(MissingFeatureError) as caught:
        layerbank.open(tmp_path).view(column="aside").surprisal(0)
    command = (
        str(caught.value).partition("with: layerbank ")[2].replace("PATH/TO/tiny-gpt2", tiny_gpt2)
    )
    assert stores.cli(*shlex.split(command)).exit_code == 0
    view = layerbank.open(tmp_path).view(column="aside")
    assert view.model == "tiny-gpt2+no-bos" and np.isnan(view.surprisal(0)).nonzero()[
        0
    ].tolist() == [0]


@pytest.mark.parametrize(
    ("read", "message"),
    [
        (lambda view: view.pooled(-1), "layers 0-3"),
        (lambda view: view.attention(0, [0]), "layers 1-3"),
        (lambda view: view.pooled(1, "max"), "mean, first, last"),
        (lambda view: view.with_column("paraphrase"), "sentence"),
    ],
)
def test_a_wrong_argument_lists_the_right_ones(bank, read, message):
    with pytest.raises(LayerbankError, match=message):
        read(bank.view())


def test_an_ambiguous_choice_lists_the_candidates(bank, tiny_bert, tmp_path):
    shutil.copytree(bank.location, tmp_path, dirs_exist_ok=True)
    for settings in ({}, {"bos": True}):
        stores.handmade(tmp_path, [{"sentence": "a cat"}], **settings)
    bank = layerbank.open(tmp_path)
    with pytest.raises(LayerbankError, match="dataset=: data, made"):
        bank.view()
    with pytest.raises(LayerbankError, match=r"model=: org/toy, org/toy\+bos"):
        bank.view(dataset="made")
    assert bank.view(dataset="data").model == bank.view(tiny_bert, "made").model == "tiny-bert"
    assert "org/toy" in repr(bank) and "layers 0-3" in repr(bank.view(dataset="data"))


def test_a_name_that_has_had_other_weights_says_which_it_means(
    tmp_path, tiny_bert, tiny_bert_b, caplog
):
    for weights in (tiny_bert, tiny_bert_b):
        model = shutil.copytree(weights, tmp_path / "tuned", dirs_exist_ok=True)
        extract(["a cat"], tmp_path / "store", model)
    bank = layerbank.open(tmp_path / "store")
    caplog.clear()
    bank.view(bank.models[1])
    assert not caplog.text
    assert bank.view("tuned").info.revision[:7] in caplog.text and bank.models[1] in caplog.text


@pytest.mark.parametrize("flush_to_zero", [False, True])
def test_widening_equals_numpys_for_every_finite_float16(flush_to_zero):
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    values = values[np.isfinite(values)]
    right = values.astype(np.float32)
    torch.set_flush_denormal(flush_to_zero)
    try:
        wide = widen(values)
    finally:
        torch.set_flush_denormal(False)
    np.testing.assert_array_equal(wide.view(np.uint32), right.view(np.uint32))


def test_a_model_with_a_suffix_is_found_by_its_revision_or_as_the_only_one_of_its_name(
    tmp_path, caplog
):
    stores.handmade(tmp_path, [{"sentence": "a cat"}], pair=True)
    names = ["org/toy", "org/toy@aaaa", "org/toy@aaaa+pair"]
    assert {layerbank.open(tmp_path).view(name).model for name in names} == {"org/toy+pair"}
    assert not caplog.text
    for name in ("org/toy@bbbb+pair", "org/toy+chat"):
        with pytest.raises(LayerbankError, match="has no model"):
            layerbank.open(tmp_path).view(name)
    with pytest.raises(LayerbankError, match="has no model"):  # a deletion takes no guess
        layerbank.store.remove(tmp_path, models=["org/toy"])


def test_unpickling_reads_nothing_and_the_first_read_checks_the_store(tmp_path):
    stores.handmade(tmp_path / "s", [{"sentence": "a cat"}])
    shutil.copytree(tmp_path / "s", tmp_path / "old")
    stores.handmade(tmp_path / "s", [{"sentence": "a cat"}, {"sentence": "a roof"}])
    data = pickle.dumps(layerbank.open(tmp_path / "s").view())
    shutil.rmtree(tmp_path / "s")
    view = pickle.loads(pickle.dumps(pickle.loads(data).take([0])))
    with pytest.raises(LayerbankError, match="no store"):
        view.pooled(1)
    (tmp_path / "old").rename(tmp_path / "s")
    with pytest.raises(LayerbankError, match="another copy"):
        view.pooled(1)


def test_the_command_for_a_read_only_store_copies_it_first(
    bank, tiny_bert, web, tmp_path, monkeypatch
):
    shutil.copytree(bank.location, tmp_path / "shared.zarr")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(MissingFeatureError, match="read-only") as caught:
        layerbank.open(f"{web.url}/shared.zarr").view().surprisal(0)
    commands = (
        str(caught.value).partition("Add it with: ")[2].replace("PATH/TO/tiny-bert", tiny_bert)
    )
    for command in commands.split(" && "):
        assert stores.cli(*shlex.split(command)[1:]).exit_code == 0
    view = layerbank.open("shared-copy.zarr").view()
    assert view.has("surprisal") and view.has("attention")
