"""Extracting as compact, and results that say so."""

import pytest

from layerbank import analyze, results
from layerbank.extract import extract
from layerbank.store import copy, info, verify
from tests import stores


@pytest.mark.parametrize("name", ["small.zarr", "small.h5"])
def test_extract_gives_what_a_compact_copy_gives(
    reference, expected, tmp_path, tiny_bert, pairs_csv, name
):
    small, options = tmp_path / name, {"masked": True, "pad_states": True}
    extract(pairs_csv, small, tiny_bert, dtype="compact", **options)
    copy(reference, tmp_path / "copy", dtype="compact")
    stores.assert_same(stores.everything(small), stores.everything(tmp_path / "copy"))
    described = info(small)
    assert verify(small).empty
    assert described["format"] == 4
    compact = {row["feature"] for row in described["features"] if row["dtype"] == "compact"}
    assert compact == {"hidden", "attention", "pad_states"}
    extract(pairs_csv, small, tiny_bert, dtype="compact", **options)
    assert info(small) == described
    extract(pairs_csv, small, tiny_bert, **options)
    stores.assert_same(stores.everything(small), expected, rounding=True)


@pytest.mark.slow
def test_provenance_and_the_report_say_so_until_wider_values_arrive(reference, tmp_path):
    small = tmp_path / "small"
    for dtype, features in (("compact", ["attention", "hidden", "pad_states"]), (None, None)):
        copy(reference, small, dtype=dtype)
        out = tmp_path / f"out-{dtype}"
        analyze.attention(small, out=out)
        assert {
            run["models"][0].get("compact") == features for run in results.runs(out, "attention")
        } == {True}
        assert stores.cli("report", str(out)).exit_code == 0
        assert ("had compact values" in (out / "report.html").read_text(encoding="utf-8")) == bool(
            features
        )
