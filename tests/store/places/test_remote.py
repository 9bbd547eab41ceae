"""Stores on a mock of S3."""

import numpy as np
import pytest
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3 import s3_backends

import layerbank
from layerbank.errors import LayerbankError
from layerbank.extract import extract
from layerbank.store import copy
from layerbank.store.places import Folder
from layerbank.store.segments import Piece, write_segment
from tests import stores


@pytest.mark.slow
def test_a_listing_of_more_than_a_thousand_keys_is_read_to_its_end(
    bucket, s3_server, reference, expected
):
    copy(reference, f"{bucket}/store")
    # These sort before the manifests, which so come on the listing's second page.
    backend = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]  # far quicker than a request for each
    for number in range(1001):
        backend.put_object(bucket.removeprefix("s3://"), f"store/manifests/0-{number}", b"")
    stores.assert_same(stores.everything(f"{bucket}/store"), expected)


@pytest.mark.slow
def test_a_request_to_s3_that_fails_once_is_made_again(
    bucket, s3_server, tiny_bert, pairs_csv, expected
):
    s3_server.fail_once = {
        ("PUT", "hidden/c."),
        ("PUT", "manifests/"),
        ("GET", "attention/c."),
        ("GET", "list-type"),
    }
    extract(pairs_csv, f"{bucket}/store", tiny_bert, masked=True, pad_states=True)
    stores.assert_same(stores.everything(f"{bucket}/store"), expected, rounding=True)
    assert not s3_server.fail_once


@pytest.mark.slow
def test_analyses_read_from_s3(bucket, reference):
    copy(reference, f"{bucket}/store")
    assert layerbank.analyze.similarity(f"{bucket}/store").equals(
        layerbank.analyze.similarity(reference)
    )


@pytest.mark.slow
def test_a_single_file_on_s3_that_is_replaced_is_not_read_at_the_old_offsets(bucket):
    stores.handmade(f"{bucket}/store.zip", {"sentence": ["a cat"]})
    view = layerbank.open(f"{bucket}/store.zip").view()
    stores.handmade(f"{bucket}/store.zip", {"sentence": ["a roof"]}, name="more")
    with pytest.raises(LayerbankError, match="replaced"):
        view.hidden(0)


@pytest.mark.slow
def test_a_missing_bucket_is_named(s3_server, tiny_bert):
    with pytest.raises(LayerbankError, match="s3://no-such-bucket"):
        extract(["a cat"], "s3://no-such-bucket/store", tiny_bert)


@pytest.fixture(scope="module")
def bert_sized(tmp_path_factory):
    """Random values in BERT-base's shapes: 60 sentences of 30 tokens."""
    from dataclasses import replace

    from layerbank.data.table import Dataset
    from layerbank.store.format import DatasetInfo, ModelInfo, text_keys
    from layerbank.store.writing import writing

    path, table = (
        tmp_path_factory.mktemp("sized") / "store",
        layerbank.data.read(stores.sentences(60)).table,
    )
    blank = ModelInfo(
        *["0" * 32] * 4, True, "float32", None, 1, "bert", *[1] * 4, False, True, True, 0.0, {}
    )
    info = replace(blank, depth=12, width=768, static_width=768, heads=12)
    hidden = (
        np.random.default_rng(0).standard_normal((13, 1800, 768), np.float32).astype(np.float16)
    )
    arrays = {"hidden": hidden, "tokens": np.zeros((1800, 4), np.int32)}
    piece = Piece(
        text_keys(table["sentence"]),
        np.full(60, 30),
        arrays,
        {"hidden": tuple(range(13)), "tokens": (0,)},
    )
    with writing(path) as store:
        store.add_model(store.catalog(), info, ["a"])
        write_segment(Folder(path), "zarr", info.id, [piece])
        store.add_dataset(store.catalog(), DatasetInfo.of(Dataset("data", table)), table, [])
    return path, hidden


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "backend"),
    [("store", "zarr"), ("store", "hdf5"), ("store.zip", None), ("store.h5", None)],
)
def test_a_layer_or_a_sentence_moves_little_more_than_its_own_bytes(
    bucket, s3_server, bert_sized, name, backend
):
    path, hidden = bert_sized
    copy(path, f"{bucket}/{name}", backend=backend)
    s3_server.sent = 0
    np.testing.assert_array_equal(
        layerbank.open(f"{bucket}/{name}").view().to_dask(7).compute(), hidden[7]
    )
    assert hidden[7].nbytes <= s3_server.sent <= 1.2 * hidden[7].nbytes
    s3_server.sent = 0
    np.testing.assert_array_equal(
        layerbank.open(f"{bucket}/{name}").view().hidden(2), hidden[:, 60:90]
    )
    assert s3_server.sent < 4e6
