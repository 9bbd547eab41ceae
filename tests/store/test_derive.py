"""Derived sites, against NumPy on the source's vectors."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr

import layerbank
from layerbank.errors import DamagedStoreError, LayerbankError, MissingFeatureError
from layerbank.extract import extract
from layerbank.store import arrays, copy, derive, export, info, remove, verify
from layerbank.store._derive import _tasks
from layerbank.store.format import text_keys
from tests import stores

UNITS = ("token", "word", "mean", "first", "last", "content", "contextual")
TEXTS = stores.sentences(30)


def weights(width, columns):
    return np.random.default_rng(0).normal(size=(width, columns)).astype(np.float32)


def bent(vectors, layer):
    """Not linear, so that a mean of outputs is not the output of a mean."""
    return np.tanh(vectors @ weights(vectors.shape[1], 5)) + layer


def three_largest(vectors, layer):
    values = vectors @ weights(vectors.shape[1], 40)
    return np.where(values >= np.sort(values)[:, -3:-2], values, 0)


@pytest.fixture(params=[bent, three_largest])
def function(request):
    return request.param


def made(path, texts=TEXTS, **options):
    spans = [f"0:{text.index(' ')}" for text in texts]
    spans[0] += f" {texts[0].index(' ') + 1}:{len(texts[0])}"
    stores.handmade(path, {"sentence": texts, "spans": spans}, **options)
    return path


@pytest.fixture
def store(tmp_path):
    return made(tmp_path / "store")


@pytest.fixture
def small_tasks(monkeypatch):
    monkeypatch.setattr(_tasks, "_TASK_VECTORS", 100)


def tokens(store, site="mine", layer=1, **choice):
    return arrays.vectors(layerbank.open(store).view(site=site, **choice), layer, "token")


def assert_holds(store, function, site="mine", **choice):
    expected = function(tokens(store, "hidden", **choice), 1)
    np.testing.assert_allclose(tokens(store, site, **choice), expected, atol=1e-5)


def means(view, function, unit):
    """A unit's vectors, row by row from the source."""
    found = []
    for row in range(len(view)):
        outputs = function(view.hidden(row, [1])[0], 1)
        spans = np.array(view.token_spans(row))
        groups = {
            "token": [[at] for at in range(len(outputs))],
            "word": [(spans[:, 0] < b) & (spans[:, 1] > a) for a, b in view.word_spans(row)],
            "mean": [slice(None)],
            "first": [[0]],
            "last": [[-1]],
            "content": [slice(1, None) if view.info.causal else ~view.special(row)],
            "contextual": view.target_tokens(row),
        }
        found += [outputs[group].mean(axis=0) for group in groups[unit]]
    return np.array(found)


@pytest.mark.parametrize("causal", [False, True])
def test_every_unit_is_a_mean_of_the_functions_output(tmp_path, function, causal, small_tasks):
    store = made(tmp_path / "store", [*TEXTS, TEXTS[3]], causal=causal)
    summary = derive(store, function, name="mine", layers=[1])
    source = layerbank.open(store).view()
    view = layerbank.open(store).view(site="mine")
    is_sparse = function is three_largest
    assert (view.layers, view.info.width) == ((1,), 40 if is_sparse else 5)
    assert summary["sparse"].tolist() == [arrays.is_sparse(view)] == [is_sparse]
    assert len(view.hidden(0)) == 1
    assert arrays.sites(source) == ["hidden", "mine"]
    for unit in UNITS:
        vectors = arrays.vectors(view, 1, unit).reshape(-1, view.info.width)
        present = ~np.isnan(vectors[:, 0])
        np.testing.assert_allclose(vectors[present], means(source, function, unit), atol=1e-5)
        if is_sparse:
            found = arrays.sparse_vectors(view, 1, unit)
            assert found.matrix.dtype == np.float32 and found.matrix.indices.dtype == np.int32
            np.testing.assert_array_equal(found.present, present)
            np.testing.assert_allclose(found.matrix.toarray(), np.nan_to_num(vectors), atol=1e-6)
    for batch, rows, positions in view.batches(1, 100, positions=True):
        np.testing.assert_array_equal(batch[0], view.hidden(rows[0], [1])[0, positions[0]])
    assert verify(store).empty


def test_with_the_unit_text_the_function_gets_pooled_and_target_vectors(folder, function):
    derive(folder, function, name="mine", layers=[1, 2], unit="text")
    for column in ("sentence", "paraphrase"):
        source = layerbank.open(folder).view(column=column)
        view = layerbank.open(folder).view(column=column, site="mine")
        for pooling in ("mean", "first", "last"):
            expected = function(source.pooled(2, pooling), 2)
            np.testing.assert_allclose(view.pooled(2, pooling), expected, atol=1e-5)
    source, view = (one.with_column("sentence") for one in (source, view))
    for kind in ("contextual", "masked"):
        expected = function(source.targets(1, kind)[:, 0], 1)
        np.testing.assert_allclose(view.targets(1, kind)[:, 0], expected, atol=1e-5)
    with pytest.raises(MissingFeatureError, match="no token vectors"):
        view.top(1, 0)
    copy(folder, folder)
    np.testing.assert_allclose(
        layerbank.open(folder).view(site="mine").pooled(1, "last"),
        function(source.pooled(1, "last"), 1),
        atol=1e-5,
    )
    assert verify(folder).empty


@pytest.mark.parametrize("backend", ["zarr", "hdf5"])
def test_a_plain_library_and_scipy_read_a_sparse_site(tmp_path, backend):
    store = made(tmp_path / "store", backend=backend)
    derive(store, three_largest, name="mine", layers=[1])
    manifests = [json.loads(path.read_bytes())["record"] for path in store.glob("manifests/*")]
    (manifest,) = [one for one in manifests if "mine" in one["arrays"]]
    path = store / "segments" / manifest["id"]
    is_zarr = backend == "zarr"
    segment = zarr.open_group(f"{path}.zarr", mode="r") if is_zarr else h5py.File(f"{path}.h5")
    parts = tuple(segment["mine"][name][:] for name in ("data", "indices", "indptr"))
    matrix = scipy.sparse.csr_array(parts, shape=manifest["arrays"]["mine"]["shape"][-2:])
    entry = manifest["keys"].index(text_keys([TEXTS[7]]).tobytes().hex()) // 32
    start = sum(manifest["counts"][:entry])
    expected = three_largest(layerbank.open(store).view().hidden(7, [1])[0], 1)
    np.testing.assert_allclose(matrix[start : start + len(expected)].toarray(), expected, atol=1e-6)


def test_a_token_with_32_of_24576_features_takes_under_400_bytes(tmp_path):
    def features(vectors, layer):
        firsts = (np.abs(vectors[:, :1]) * 1e4).astype(int) % 768
        columns = (firsts + 768 * np.arange(32)).ravel()
        bounds = 32 * np.arange(len(vectors) + 1)
        return scipy.sparse.csr_array((columns + 1.0, columns, bounds), (len(vectors), 24576))

    def size():
        return sum(path.stat().st_size for path in store.rglob("*") if path.is_file())

    store = made(tmp_path / "store", stores.sentences(100))
    before = size()
    derive(store, features, name="wide", layers=[1])
    view = layerbank.open(store).view(site="wide")
    assert (size() - before) / view.offsets[-1] < 400
    difference = arrays.sparse_vectors(view, 1, "token").matrix - features(
        tokens(store, "hidden"), 1
    )
    assert not difference.nnz


@pytest.mark.parametrize("backend", ["zarr", "hdf5"])
def test_a_site_of_zeros_alone_is_sound(tmp_path, backend):
    store = made(tmp_path / "store", backend=backend)
    derive(store, lambda vectors, layer: 0 * vectors, name="mine", layers=[1])
    view = layerbank.open(store).view(site="mine")
    assert not view.pooled(1).any() and view.top(1, 0).empty and verify(store).empty


def test_only_missing_rows_are_computed(store, function):
    first = derive(store, function, name="mine", layers=[1])
    before = stores.snapshot(store)
    assert derive(store, function, name="mine", layers=[1])["bytes"].tolist() == [0]
    assert stores.snapshot(store) == before

    made(store, [*TEXTS, "one more"], name="more")
    with pytest.raises(MissingFeatureError, match="derive again"):
        layerbank.open(store).view(dataset="more", site="mine")
    derive(store, function, name="mine", layers=[1], dataset="more")
    manifests = [json.loads(path.read_bytes())["record"] for path in store.glob("manifests/*")]
    keys = [len(one["counts"]) for one in manifests if "mine" in one["arrays"]]
    assert sorted(keys) == [1, len(TEXTS)] and first["bytes"][0] > 0
    assert_holds(store, function, dataset="more")


@pytest.mark.parametrize("old", ["format1/zarr", "format2/hdf5", "format3/store.h5"])
def test_a_store_of_an_earlier_format_takes_a_derived_site(tmp_path, old):
    source = Path(__file__).parents[1] / "compatibility" / old
    store = (shutil.copytree if source.is_dir() else shutil.copy)(source, tmp_path / source.name)
    dataset = layerbank.open(store).datasets[0]
    view = layerbank.open(store).views(dataset=dataset)[0]
    derive(view, bent, name="mine", layers=[view.layers[-1]], unit="text")
    derived = layerbank.open(store).view(view.model, dataset, site="mine")
    expected = bent(view.pooled(view.layers[-1], "mean"), view.layers[-1])
    np.testing.assert_allclose(derived.pooled(view.layers[-1], "mean"), expected, atol=1e-5)
    assert verify(store).empty


def test_a_site_is_of_one_model_and_passes_over_its_skipped_rows(
    tmp_path, tiny_bert, tiny_gpt2, function
):
    table = pd.DataFrame({"sentence": ["the cat", "ice " * 2000, "a roof", "the cat"]})
    table["context"] = ["very hot", "", "", ""]
    options = {"context": "context", "on_bad_row": "skip", "attention": False}
    extract(table, tmp_path, [tiny_bert, tiny_gpt2], **options)
    with pytest.raises(LayerbankError, match="more than one model"):
        derive(tmp_path, function, name="mine")
    derive(tmp_path, function, name="mine", model=tiny_gpt2, layers=[1])
    assert_holds(tmp_path, function, model=tiny_gpt2)
    view = layerbank.open(tmp_path).view(tiny_gpt2, site="mine")
    assert np.isnan(view.pooled(1)[:, 0]).tolist() == [False, True, False, False]
    assert 1 not in set(view.top(1, 0)["row"]) and verify(tmp_path).empty
    with pytest.raises(MissingFeatureError, match="has no site 'mine'"):
        layerbank.open(tmp_path).views(site="mine")


def test_a_view_derives_only_its_rows(store):
    derive(layerbank.open(store).view().take([2, 5]), bent, name="mine", layers=[1])
    assert verify(store).empty
    with pytest.raises(MissingFeatureError):
        layerbank.open(store).view(site="mine")
    choice = {"where": {"sentence": [TEXTS[2], TEXTS[5]]}}
    assert_holds(store, bent, **choice)


class Stops:
    """`function`, until it has been given `vectors` many. Then it ends in its own way."""

    def __init__(self, function, vectors, end):
        self.function, self.left, self.end = function, vectors, end

    def __call__(self, vectors, layer):
        self.left -= len(vectors)
        output = self.function(vectors, layer)
        return output if self.left > 0 else self.end(output)


def interrupt(output):
    raise KeyboardInterrupt


@pytest.mark.parametrize("name", ["store", "store.zip", "store.h5"])
def test_an_interrupted_run_resumes(tmp_path, name, small_tasks):
    store = made(tmp_path / name)
    with pytest.raises(KeyboardInterrupt):
        derive(store, Stops(three_largest, 330, interrupt), name="mine", layers=[1])
    assert set(verify(store)["status"]) == {"incomplete"}
    rest = derive(store, three_largest, name="mine", layers=[1])["bytes"][0]
    whole = derive(made(tmp_path / f"other-{name}"), three_largest, name="mine", layers=[1])
    assert 0 < rest < 0.8 * whole["bytes"][0]
    assert_holds(store, three_largest)
    assert verify(store).empty


FAULTS = {
    "failed at layer 1.*ZeroDivisionError": lambda output: 1 // 0,
    r"NaN or an infinity at layer 1, for row \d+": lambda output: output * np.nan,
    "NaN or an infinity": lambda output: output.astype(float) * 1e60,
    "returned the shape": lambda output: output[1:],
    "It must return": lambda output: output[:, 0],
    "one width": lambda output: output[:, 1:],
    "real numbers.*NoneType": lambda output: None,
    "real numbers": lambda output: output * 1j,
}


@pytest.mark.parametrize("message", FAULTS)
@pytest.mark.parametrize("after", [10, 330])
def test_a_faulty_function_leaves_the_store_as_it_was(store, function, message, after, small_tasks):
    derive(store, lambda vectors, layer: vectors, name="old", layers=[1])
    before = stores.snapshot(store)
    for name in ("new", "old"):
        with pytest.raises(LayerbankError, match=message):
            faulty = Stops(function, after, FAULTS[message])
            derive(store, faulty, name=name, layers=[1], replace=True)
        assert stores.snapshot(store) == before


def test_a_function_of_the_whole_block_is_refused(store):
    with pytest.raises(LayerbankError, match="Fit any mean"):
        derive(store, lambda vectors, layer: vectors - vectors.mean(axis=0), name="mine")


def test_a_function_may_overwrite_its_input_and_return_a_tensor(store):
    import torch

    def doubled(vectors, layer):
        return torch.from_numpy(vectors).mul_(2).requires_grad_()

    derive(store, doubled, name="mine")
    assert layerbank.open(store).view(site="mine").layers == (0, 1)
    assert_holds(store, lambda vectors, layer: 2 * vectors)


@pytest.mark.parametrize("name", ["neurons", "Tokens", "x_pooled", "a/b", "..", "", "zarr.json"])
def test_a_name_that_means_something_else_is_refused(store, name):
    with pytest.raises(LayerbankError, match="cannot be the name"):
        derive(store, bent, name=name)


def test_another_function_needs_replace(store):
    def nearly(vectors, layer):
        return bent(vectors, layer) * 1.001

    derive(store, bent, name="mine", layers=[0, 1])
    for other in ({"function": nearly}, {"function": bent, "unit": "text"}):
        with pytest.raises(LayerbankError, match="replace=True"):
            derive(store, name="mine", layers=[1], **other)
    assert_holds(store, bent)
    derive(store, three_largest, name="mine", layers=[1], replace=True)
    assert layerbank.open(store).view(site="mine").layers == (1,)
    assert_holds(store, three_largest)
    assert len(list(store.glob("derivations/*"))) == 1 and len(list(store.glob("segments/*"))) == 2
    assert verify(store).empty


def test_an_interrupted_replacement_never_mixes_two_functions(store, small_tasks):
    def negated(vectors, layer):
        return -bent(vectors, layer)

    derive(store, bent, name="mine", layers=[1])
    with pytest.raises(KeyboardInterrupt):
        derive(store, Stops(negated, 330, interrupt), name="mine", layers=[1], replace=True)
    with pytest.raises(MissingFeatureError):
        tokens(store)
    assert set(verify(store, repair=True)["status"]) == {"incomplete"}
    derive(store, negated, name="mine", layers=[1])
    assert_holds(store, negated)
    assert len(list(store.glob("derivations/*"))) == 1


def test_a_site_is_not_extended_from_a_source_that_was_replaced(store):
    derive(store, three_largest, name="first", layers=[1])
    derive(store, bent, name="mine", site="first")
    assert_holds(store, lambda vectors, layer: bent(three_largest(vectors, layer), layer))
    derive(store, lambda *given: 2 * three_largest(*given), name="first", replace=True)
    with pytest.raises(LayerbankError, match="other vectors"):
        derive(store, bent, name="mine", site="first", layers=[1])


@pytest.mark.parametrize("name", ["copy", "copy.zip", "copy.h5"])
def test_a_copy_has_the_site(store, tmp_path, function, name, web, small_tasks):
    derive(store, function, name="mine")
    copy(store, tmp_path / name, layers=[1])
    assert verify(tmp_path / name).empty
    assert_holds(f"{web.url}/{name}", function)
    assert [one["layer"] for one in info(tmp_path / name)["models"][0]["derived"]] == [1]
    assert derive(tmp_path / name, function, name="mine")["bytes"].tolist() == [0]


def test_a_copy_without_tokens_keeps_the_sites_means(store, tmp_path, function):
    derive(store, function, name="mine", layers=[1])
    copy(store, tmp_path / "copy", tokens=False)
    old, new = (layerbank.open(path).view(site="mine") for path in (store, tmp_path / "copy"))
    np.testing.assert_array_equal(new.pooled(1), old.pooled(1))
    np.testing.assert_array_equal(new.targets(1), old.targets(1))


def test_a_copy_joins_sites_of_one_function_and_refuses_those_of_two(store, tmp_path):
    other = made(tmp_path / "other", stores.sentences(9, seed=1), name="other")
    derive(store, bent, name="mine", layers=[1])
    derive(other, lambda *given: bent(*given), name="mine", layers=[1])
    copy(other, store)
    assert_holds(store, bent, dataset="other")
    assert_holds(store, bent, dataset="made")

    derive(other, three_largest, name="mine", layers=[1], replace=True)
    with pytest.raises(LayerbankError, match="different site"):
        copy(other, store)
    copy(other, store, replace=True)
    assert_holds(store, three_largest, dataset="other")
    assert verify(store).empty


def test_a_site_is_removed_by_name_with_its_model_or_with_a_dataset(store, function):
    made(store, [*TEXTS[:5], "one more"], name="more")
    before = stores.snapshot(store).keys()
    derive(store, function, name="mine", dataset="made")
    assert stores.cli("store", "remove", store, "--site", "mine", "-m", "toy").exit_code == 0
    assert stores.snapshot(store).keys() == before
    with pytest.raises(LayerbankError, match="no derived site 'hidden'"):
        remove(store, sites="hidden")

    for dataset in ("made", "more"):
        derive(store, function, name="mine", dataset=dataset)
    remove(store, datasets="made")
    assert_holds(store, function)
    assert not any(
        text_keys([TEXTS[9]]).tobytes().hex() in path.read_text()
        for path in store.glob("manifests/*")
    )
    remove(store, models="toy")
    assert not list(store.glob("derivations/*")) and not list(store.glob("segments/*"))


@pytest.mark.parametrize("part", ["data", "indices", "indptr"])
def test_damage_to_a_sparse_site_is_found_and_made_good(store, part):
    derive(store, three_largest, name="mine", layers=[1])
    (shard,) = store.glob(f"segments/*/mine/{part}/c.0")
    shard.write_bytes(b"\x7f" * 16 + shard.read_bytes()[16:])
    with pytest.raises(DamagedStoreError):
        tokens(store)
    assert list(verify(store, repair=True)["status"]) == ["dropped", "incomplete"]
    derive(store, three_largest, name="mine", layers=[1])
    assert_holds(store, three_largest)


def test_a_dimension_beyond_the_recorded_width_is_damage(store):
    derive(store, three_largest, name="mine", layers=[1])
    stores.rewrite(next(store.glob("derivations/*")), lambda record: record.update(width=2))
    manifest = max(store.glob("manifests/*"))
    stores.rewrite(manifest, lambda record: record["arrays"]["mine"]["shape"].__setitem__(-1, 2))
    with pytest.raises(DamagedStoreError, match="beyond its width"):
        tokens(store)


def test_a_lost_record_is_reported_and_its_segments_serve_again(store):
    derive(store, bent, name="mine", layers=[1])
    shutil.rmtree(store / "derivations")
    assert set(verify(store)["status"]) == {"incomplete"}
    assert derive(store, bent, name="mine", layers=[1])["bytes"].tolist() == [0]
    assert_holds(store, bent)


def test_the_export_takes_a_derived_site(store, tmp_path, function):
    derive(store, function, name="mine", layers=[1])
    exported = np.load(export(store, tmp_path / "mine.npy", site="mine"))
    expected = means(layerbank.open(store).view(), function, "mean")
    np.testing.assert_allclose(exported[0], expected, atol=1e-5)
    assert "mine" in stores.cli("store", "info", store).output


@pytest.mark.parametrize("site", ["hidden", "mine"])
@pytest.mark.parametrize("causal", [False, True])
def test_top_is_the_head_of_all_tokens_sorted(tmp_path, site, causal, monkeypatch, small_tasks):
    monkeypatch.setattr("layerbank.store._vectors._PART_BYTES", 500)
    store = made(tmp_path / "store", [*TEXTS, *TEXTS[:9]], causal=causal)
    derive(store, three_largest, name="mine", layers=[1])
    view = layerbank.open(store).view(site=site).take(np.arange(38, 2, -1))
    lines = [
        (row, position, view.tokens(row)[position], value)
        for row in range(len(view))
        for position, value in enumerate(view.hidden(row, [1])[0, :, 4])
        if position and not view.special(row)[position] and (value or site == "hidden")
    ]
    expected = pd.DataFrame(lines, columns=["row", "position", "token", "value"])
    expected = expected.sort_values("value", ascending=False, kind="stable", ignore_index=True)
    assert len(expected) > 7
    for k in (7, 10**6):
        pd.testing.assert_frame_equal(view.top(1, 4, k), expected[:k])
    for arguments in ((1, -1), (1, 40), (1, 0.5), (1, 0, 0), (2, 0)):
        with pytest.raises(LayerbankError):
            view.top(*arguments)


@pytest.mark.slow
def test_workers_give_the_same_site_and_clean_up_after_a_failure(store, small_tasks):
    from layerbank.cluster import connect

    matrix = weights(6, 40)
    poison = tokens(store, "hidden")[200]

    def rectified(vectors, layer):
        return np.maximum(vectors @ matrix - 2, 0)

    def faulty(vectors, layer):
        return np.where((vectors == poison).all(axis=1)[:, None], np.nan, vectors)

    with connect(workers=2):
        derive(store, rectified, name="mine", layers=[1])
        before = stores.snapshot(store)
        with pytest.raises(LayerbankError, match="NaN"):
            derive(store, faulty, name="faulty", layers=[1])
    assert stores.snapshot(store) == before
    assert_holds(store, rectified)


@pytest.mark.slow
def test_a_site_is_derived_in_a_bucket(store, bucket):
    copy(store, f"{bucket}/store")
    derive(f"{bucket}/store", three_largest, name="mine", layers=[1])
    assert_holds(f"{bucket}/store", three_largest)


def test_no_model_library_is_loaded(store):
    code = (
        "import sys, layerbank; layerbank.store.derive(sys.argv[1], lambda x, _: x, name='mine'); "
        "print({'torch', 'transformers'} & set(sys.modules))"
    )
    assert stores.python(code, store).stdout == "set()\n"
