"""What is stored is never computed again, and nothing else passes for it."""

import shutil
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest

import layerbank
from layerbank.errors import LayerbankError
from layerbank.extract import extract
from layerbank.store import info
from tests import stores, tiny

WITHOUT_TORCH = """
import sys
from layerbank.cli import main
main(sys.argv[1:], standalone_mode=False)
assert not {"torch", "transformers", "distributed"} & set(sys.modules)
"""


@pytest.mark.slow
def test_a_repeat_imports_no_torch_and_writes_nothing(tmp_path, tiny_bert, pairs_csv):
    extract(pairs_csv, tmp_path, tiny_bert, pad_states=True, masked=True, dtype="float32")
    before = stores.snapshot(tmp_path)
    options = [
        "--pad-states",
        "--masked",
        "--layers",
        "1-2",
        "--device",
        "cuda:7",
        "--workers",
        "2",
    ]
    result = stores.python(WITHOUT_TORCH, "extract", pairs_csv, tmp_path, "-m", tiny_bert, *options)
    assert "computed nothing" in result.stdout and result.returncode == 0, result.stderr
    assert stores.snapshot(tmp_path) == before


def test_repeated_lines_are_kept_as_rows_and_computed_once(tmp_path, tiny_bert):
    (tmp_path / "lines.txt").write_text("The cat sat.\n\nThe cat sat.\n")
    result = extract(tmp_path / "lines.txt", tmp_path / "store", tiny_bert)
    assert (result["rows"].item(), result["texts"].item()) == (2, 1)
    first, second = layerbank.open(tmp_path / "store").view(dataset="lines").pooled(3)
    np.testing.assert_array_equal(first, second)


def test_another_dataset_reuses_texts_from_any_column(tmp_path, tiny_bert, pairs_csv):
    extract(pairs_csv, tmp_path, tiny_bert)
    assert (
        extract([*pd.read_csv(pairs_csv)["paraphrase"], "new"], tmp_path, tiny_bert)["texts"].item()
        == 1
    )


def test_features_and_layers_added_in_steps_equal_one_run_and_take_no_more_room(
    tmp_path, tiny_bert, pairs_csv
):
    whole, steps = tmp_path / "whole", tmp_path / "steps"
    extract(pairs_csv, whole, tiny_bert, masked=True, pad_states=True)
    for options in [
        {"layers": [2], "tokens": False, "attention": False},
        {"layers": [0], "masked": True},
        {"layers": [1, 2], "attention": False, "pad_states": True},
        {"masked": True, "pad_states": True},
    ]:
        extract(pairs_csv, steps, tiny_bert, **options)
    stores.assert_same(stores.everything(steps), stores.everything(whole), rounding=True)

    def values(store):
        manifests = layerbank.open(store)._catalog.manifests
        return sum(
            np.prod(a.shape) for m in manifests for name, a in m.arrays.items() if name != "tokens"
        )

    assert values(steps) == values(whole)


def test_float32_serves_float16_but_not_the_reverse_and_readers_take_the_wider(tmp_path, tiny_bert):
    runs = [
        extract(["a cat"], tmp_path, tiny_bert, dtype=d)["texts"].item()
        for d in ("float16", "float32", "float16")
    ]
    assert runs == [1, 1, 0]
    hidden, _ = tiny.plain_call(*tiny.plain(tiny_bert), "a cat")
    assert stores.error(layerbank.open(tmp_path).view().hidden(0), hidden) < 1e-5


def test_a_longer_padding_serves_a_shorter_but_not_the_reverse(tmp_path, tiny_bert):
    def computed(texts):
        return extract(texts, tmp_path, tiny_bert, pad_states=True, replace=True)["texts"].item()

    short, middle, long = "a cat", "a cat on the roof", "a cat on the very cold roof"
    assert [
        computed([short, middle]),
        computed([short, middle, long]),
        computed([short, middle]),
    ] == [
        2,
        3,
        0,
    ]
    assert layerbank.open(tmp_path).view().padded(1, 7).shape == (2, 7, 32)


def test_new_weights_at_the_same_path_are_a_new_model_and_the_same_elsewhere_are_not(tmp_path):
    store, model = tmp_path / "store", tiny.build("bert", tmp_path / "mine")
    extract(["a cat"], store, model)
    old = layerbank.open(store).view().pooled(3)
    assert (
        extract(["a cat"], store, shutil.copytree(model, tmp_path / "moved"))["texts"].item() == 0
    )
    label = extract(["a cat"], store, tiny.build("bert", model, seed=5))["model"].item()
    bank = layerbank.open(store)
    assert bank.models == ["mine", label] and label.startswith("mine@")
    np.testing.assert_array_equal(bank.view("mine").pooled(3), old)
    assert not np.allclose(bank.view(label).pooled(3), old, atol=0.1)
    with pytest.raises(LayerbankError, match=f"mine, {label}"):
        bank.view(model)
    assert not any(str(tmp_path).encode() in path.read_bytes() for path in store.rglob("*.json"))


def test_random_weights_are_their_own_model_and_follow_their_seed(tmp_path, tiny_bert):
    for seed in (None, 0, 1):
        extract(["a cat"], tmp_path / "a", tiny_bert, random_weights=seed)
    extract(["a cat"], tmp_path / "b", tiny_bert, random_weights=0)
    bank = layerbank.open(tmp_path / "a")
    assert bank.models == ["tiny-bert", "tiny-bert+random0", "tiny-bert+random1"]
    again = layerbank.open(tmp_path / "b").view().pooled(3)
    assert [np.array_equal(view.pooled(3), again) for view in bank.views()] == [False, True, False]


def test_an_unrelated_table_needs_leave_to_take_a_name(tmp_path, tiny_bert):
    for name, text in [("a", "one cat"), ("b", "two roofs")]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "data.txt").write_text(text)
    arguments = (tmp_path / "store", "-m", tiny_bert)
    stores.cli("extract", tmp_path / "a" / "data.txt", *arguments)
    refused = stores.cli("extract", tmp_path / "b" / "data.txt", *arguments)
    assert refused.exit_code == 1 and "--name" in refused.stderr and "--replace" in refused.stderr
    assert (
        "new version"
        in stores.cli("extract", tmp_path / "b" / "data.txt", *arguments, "--replace").stderr
    )
    assert layerbank.open(tmp_path / "store").view().table["sentence"].tolist() == ["two roofs"]


def test_a_dry_run_writes_nothing_and_foretells_the_size(tmp_path, tiny_bert):
    rows = [
        {"sentence": f"plug {text}", "spans": "0:4", "label": "literal"}
        for text in stores.sentences(200)
    ]
    foretold = extract(rows, tmp_path / "store", tiny_bert, pad_states=True, dry_run=True)
    assert not list(tmp_path.iterdir())
    done = extract(rows, tmp_path / "store", tiny_bert, pad_states=True)
    assert done["tokens"].item() == foretold["tokens"].item()
    assert (
        done["bytes"].item()
        == info(tmp_path / "store")["bytes"]
        == pytest.approx(foretold["bytes"].item(), rel=0.03)
    )


def test_a_disk_that_is_too_small_is_refused_at_once_and_a_single_file_counts_twice(
    tmp_path, tiny_bert, monkeypatch
):
    texts = stores.sentences(100)
    size = extract(texts, tmp_path / "store", tiny_bert, dry_run=True)["bytes"].item()
    monkeypatch.setattr(
        shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(2**26 + 1.5 * size)
    )
    with pytest.raises(LayerbankError, match=r"is free.*attention=False"):
        extract(texts, tmp_path / "store.h5", tiny_bert)
    assert not list(tmp_path.iterdir())
    assert extract(texts, tmp_path / "store", tiny_bert)["texts"].item() == 100


def test_a_selection_from_a_stored_dataset_does_not_replace_it_unasked(
    tmp_path, tiny_bert, pairs_csv
):
    extract(pairs_csv, tmp_path, tiny_bert)
    with pytest.raises(LayerbankError, match="name="):
        extract(f"{tmp_path}#pairs", tmp_path, tiny_bert, where={"target": "ice"})
    assert (
        extract(f"{tmp_path}#pairs", tmp_path, tiny_bert, where={"target": "ice"}, name="ice")[
            "texts"
        ].item()
        == 0
    )
    bank = layerbank.open(tmp_path)
    assert (len(bank.view(dataset="pairs")), len(bank.view(dataset="ice"))) == (6, 1)


def test_a_text_in_several_cells_runs_once_for_all_its_targets(tmp_path, tiny_bert):
    texts = stores.sentences(6)
    rows = [
        {"sentence": f"the cat {texts[n % 6]}", "spans": ["0:3", "4:7", "0:3 4:7", ""][n % 4]}
        | {"literal_1": f"the cat {texts[n % 5]}", "literal_1_spans": "4:7"}
        for n in range(12)
    ]
    extract(rows[3:6], tmp_path, tiny_bert, name="part", layers=[1], dtype="float32")
    assert extract(rows, tmp_path, tiny_bert, name="all", dtype="float32")["texts"][0] == 6
    plain = tiny.plain(tiny_bert)
    view = layerbank.open(tmp_path).view(dataset="all")
    for number, row in enumerate(rows):
        hidden, spans = tiny.plain_call(*plain, row["sentence"])[0][2], view.token_spans(number)
        for target, span in enumerate(row["spans"].split()):
            start, stop = map(int, span.split(":"))
            expected = hidden[[start <= a < b <= stop for a, b in spans]].mean(0)
            np.testing.assert_allclose(view.targets(2)[number, target], expected, atol=1e-4)
