import tracemalloc

import numpy as np
import pytest

import layerbank
from layerbank.errors import LayerbankError, MissingFeatureError
from layerbank.extract import extract
from layerbank.store import copy
from tests import stores

TEXTS = [*stores.sentences(150), "", " ".join(stores.WORDS * 20), *stores.sentences(3)]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Two segments, with an empty text, a long one and three repeated ones."""
    path, features = (
        tmp_path_factory.mktemp("batches") / "store",
        ["hidden", "neurons", "neurons_pooled"],
    )
    stores.handmade(path, {"sentence": TEXTS[:40]}, features)
    return path, stores.handmade(path, {"sentence": TEXTS}, features)


@pytest.fixture(autouse=True)
def small_buffer(monkeypatch):
    for name, value in {"_BUFFER_VALUES": 2000, "_BLOCKS": 16, "_READ_VALUES": 300}.items():
        monkeypatch.setattr(f"layerbank.store._shuffled.{name}", value)


def joined(batches):
    return [np.concatenate(arrays) for arrays in zip(*batches, strict=True)]


@pytest.mark.parametrize(
    ("site", "parts", "size"), [("hidden", 1, 50), ("neurons", 3, 1), ("hidden", 2, 700)]
)
def test_each_token_that_is_not_special_comes_once_over_all_parts(made, site, parts, size):
    view, values = layerbank.open(made[0]).view(site=site), made[1]
    shares = [list(view.batches(1, size, part=(k, parts), positions=True)) for k in range(parts)]
    assert all(len(batch[0]) == size for share in shares for batch in share[:-1])
    vectors, rows, positions = joined(batch for share in shares for batch in share)
    places = list(zip(rows.tolist(), positions.tolist(), strict=True))
    counts = [len(values[text]["tokens"]) if text else 0 for text in TEXTS]
    assert sorted(places) == [
        (row, at) for row, count in enumerate(counts) for at in range(1, count - 1)
    ]
    np.testing.assert_array_equal(vectors, [values[TEXTS[row]][site][-1, at] for row, at in places])
    assert vectors.dtype == np.float32


def test_the_order_follows_the_seed_in_every_kind_of_store(made, tmp_path, web):
    def order(store, seed=0):
        return joined(layerbank.open(store).view().batches(1, 64, seed=seed, positions=True))

    vectors, rows, _ = order(made[0])
    assert not np.array_equal(order(made[0], seed=1)[1], rows)
    for name, backend in [("a.zip", None), ("a.h5", None), ("folder", "hdf5")]:
        copy(made[0], tmp_path / name, backend=backend)
        np.testing.assert_array_equal(order(tmp_path / name)[0], vectors)
    np.testing.assert_array_equal(order(f"{web.url}/a.zip")[0], vectors)


def test_batches_mix_rows_that_are_sorted_by_label(tmp_path):
    stores.handmade(
        tmp_path, {"sentence": [f"{n:03} the cat sat" for n in range(600)]}, causal=True
    )
    batches = layerbank.open(tmp_path).view().batches(1, 100, positions=True)
    shares = [np.mean(rows < 300) for _, rows, _ in batches]
    assert len(shares) == 18 and np.std(shares) < 1.5 * 0.05  # 0.05 after a full shuffle


def test_a_causal_models_first_token_is_left_out_unless_something_precedes_it(tmp_path):
    rows = {"sentence": ["the cat sat", "a hot cat"], "text_context": ["", "so"]}
    stores.handmade(tmp_path, rows, causal=True, context="text_context")
    _, rows, positions = joined(layerbank.open(tmp_path).view().batches(1, 4, positions=True))
    assert sorted(zip(rows, positions, strict=True)) == [(0, 1), (0, 2), (1, 0), (1, 1), (1, 2)]


def test_a_start_token_is_never_in_a_batch(tmp_path, tiny_gpt2):
    extract(["the cat sat", "a roof"], tmp_path, tiny_gpt2, bos=True, attention=False)
    view = layerbank.open(tmp_path).view()
    _, _, positions = joined(view.batches(1, 4, positions=True))
    assert positions.min() == 1 and len(positions) == view.offsets[-1] - 2


def test_memory_does_not_grow_with_the_number_of_parts(made):
    view = layerbank.open(made[0]).view()
    tracemalloc.start()
    shares = [list(view.batches(1, 8, part=(k, 10**9))) for k in range(3)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6 and sum(map(len, shares)) <= 3


@pytest.mark.slow
def test_workers_of_a_data_loader_share_a_pass(made, tmp_path):
    from torch.utils.data import DataLoader, IterableDataset, get_worker_info

    class Tokens(IterableDataset):
        def __iter__(self):
            return view.batches(1, 64, part=(get_worker_info().id, 2))

    copy(made[0], tmp_path / "a.zip")
    view = layerbank.open(tmp_path / "a.zip").view()
    alone = np.concatenate(list(view.batches(1, 64)))
    loader = DataLoader(Tokens(), batch_size=None, num_workers=2, multiprocessing_context="fork")
    assert sorted(np.concatenate(list(loader)).tolist()) == sorted(alone.tolist())


def test_a_wrong_request_is_refused_before_the_first_batch(made, tmp_path):
    view = layerbank.open(made[0]).view()
    assert list(view.take([150]).batches(1, 8)) == []
    for layer, size, part, message in [
        (2, 8, (0, 1), "layers 0-1"),
        (1, 0, (0, 1), "size"),
        (1, 8, (2, 2), "part"),
    ]:
        with pytest.raises(LayerbankError, match=message):
            view.batches(layer, size, part=part)
    copy(made[0], tmp_path, tokens=False)
    with pytest.raises(MissingFeatureError, match="Add it with"):
        layerbank.open(tmp_path).view().batches(1, 8)
