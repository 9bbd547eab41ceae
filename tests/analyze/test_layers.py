import numpy as np
import pytest

from layerbank import analyze
from layerbank.analyze._layers import gram_is_cheaper
from layerbank.errors import LayerbankError
from tests.analyze import direct


@pytest.mark.parametrize("gram", [True, False])
def test_both_forms_of_cka_equal_its_definition(bank, pairs, tiny_bert, tiny_gpt2, blocks, monkeypatch, gram):
    monkeypatch.setattr("layerbank.analyze._layers.gram_is_cheaper", lambda *_: gram)
    paths = {bank.view(path, "pairs").model: path for path in (tiny_bert, tiny_gpt2)}
    table = analyze.layers(bank, models=list(paths), dataset="pairs")
    assert len(table) == 8 * 8
    assert set(table["n"]) == {12}

    def vectors(model, layer):
        return np.array([direct.pooled(paths[model], text, layer, "mean") for text in pairs["sentence"]])

    expected = [
        direct.cka(vectors(x.model, x.layer), vectors(x.model_b, x.layer_b)) for x in table.itertuples()
    ]
    np.testing.assert_allclose(table["cka"], expected, atol=1e-5)


def test_a_constant_layer_has_no_cka(bank, tiny_bert):
    table = analyze.layers(bank, models=[tiny_bert], dataset="pairs", pooling="first")
    assert table["cka"].isna().equals((table["layer"] == 0) | (table["layer_b"] == 0))


def test_concat_stands_for_mean(bank):
    assert analyze.layers(bank, dataset="pairs", pooling="concat").equals(
        analyze.layers(bank, dataset="pairs")
    )


def test_two_sentences_are_refused(bank):
    with pytest.raises(LayerbankError, match="three different sentences"):
        analyze.layers(bank, dataset="pairs", where={"id": ["p0", "p2", "p6"]})


def test_the_form_with_fewer_multiplications_is_chosen():
    assert [gram_is_cheaper(rows, [768] * 13) for rows in (5_000, 9_000, 11_000)] == [True, True, False]
