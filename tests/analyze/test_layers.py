import numpy as np
import pytest

import layerbank
from layerbank import analyze
from layerbank.analyze._cka import gram_is_cheaper
from layerbank.errors import LayerbankError
from tests import stores
from tests.analyze import direct


@pytest.mark.parametrize("gram", [True, False])
def test_both_forms_of_cka_equal_its_definition(
    bank, pairs, tiny_bert, tiny_gpt2, blocks, monkeypatch, gram
):
    monkeypatch.setattr("layerbank.analyze._cka.gram_is_cheaper", lambda *_: gram)
    paths = {bank.view(path, "pairs").model: path for path in (tiny_bert, tiny_gpt2)}
    table = analyze.layers(bank, models=list(paths), dataset="pairs")
    assert len(table) == 8 * 8
    sentences = pairs["sentence"].unique()
    assert set(table["n"]) == {len(sentences)} == {10}
    assert set(table["pooling"]) == {"mean and content"}

    def vectors(model, layer):
        pooling = "content" if "gpt2" in model else "mean"
        return np.array([direct.pooled(paths[model], text, layer, pooling) for text in sentences])

    expected = [
        direct.cka(vectors(x.model, x.layer), vectors(x.model_b, x.layer_b))
        for x in table.itertuples()
    ]
    np.testing.assert_allclose(table["cka"], expected, atol=1e-5)


def test_a_constant_layer_has_no_cka(bank, tiny_bert):
    table = analyze.layers(bank, models=[tiny_bert], dataset="pairs", pooling="first")
    assert table["cka"].isna().equals((table["layer"] == 0) | (table["layer_b"] == 0))


def test_concat_is_refused(bank):
    with pytest.raises(LayerbankError, match="must be one of"):
        analyze.layers(bank, dataset="pairs", pooling="concat")


def test_three_sentences_are_refused(bank):
    with pytest.raises(LayerbankError, match="4 different sentences"):
        analyze.layers(bank, dataset="pairs", where={"id": ["p0", "p1", "p2", "p6"]})


def test_one_reply_after_many_prompts_is_many_items(tmp_path):
    rows = {"sentence": ["yes"] * 100, "text_context": stores.sentences(100)}
    stores.handmade(tmp_path / "s", rows, texts=("sentence",), context="prompt")
    vectors = [layerbank.open(tmp_path / "s").view().pooled(layer) for layer in (0, 1)]
    line = analyze.layers(tmp_path / "s").iloc[1]
    assert (line["n"], line["cka"]) == pytest.approx((100, direct.cka(*vectors)), abs=1e-5)


def test_a_named_group_counts_once(bank, tiny_bert):
    table = analyze.layers(bank, models=tiny_bert, dataset="uses", group="idiom")
    firsts = bank.view(tiny_bert, "uses").take([0, 2, 9, 12])
    np.testing.assert_allclose(table["cka"], analyze.layers(firsts)["cka"])


def test_the_form_with_fewer_multiplications_is_chosen():
    assert [gram_is_cheaper(rows, [768] * 13) for rows in (5_000, 9_000, 11_000)] == [
        True,
        True,
        False,
    ]
