from layerbank import data
from layerbank.extract import extract
from tests import stores


def test_a_long_range_of_absent_layers_is_named_as_a_range(tmp_path, tiny_bert):
    store, out = tmp_path / "store", tmp_path / "out"
    extract(data.read("verb-nouns").table[:120], store, tiny_bert, name="rows", tokens=False)
    for command in (
        ["classify", "evaluate", store, "-o", out, "--probe", "linear", "--split", "random"],
        ["store", "copy", store, out],
        ["extract", f"{store}#rows", store, "-m", tiny_bert],
    ):
        result = stores.cli(*command, "--layers", "0-9999")
        assert result.exit_code == 1 and "layer" in result.stderr and len(result.stderr) < 400, (
            result.stderr
        )
