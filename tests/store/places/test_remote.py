import socket
import time
from email.utils import formatdate
from types import SimpleNamespace

import aiohttp
import numpy as np
import pytest
import s3fs

import layerbank
from layerbank.errors import DamagedStoreError, LayerbankError
from layerbank.extract import extract
from layerbank.store import copy
from layerbank.store.places import _remote
from layerbank.store.places._files import Folder
from layerbank.store.segments._segment import Piece, write_segment
from tests import stores


def test_a_listing_of_more_than_a_thousand_keys_is_read_to_its_end(bucket, s3_server, reference, expected):
    copy(reference, f"{bucket}/store")
    # These sort before the manifests, which so come on the listing's second page.
    s3fs.S3FileSystem(endpoint_url=s3_server.url).pipe(
        {f"{bucket}/store/manifests/0-{number}": b"" for number in range(1001)}
    )
    stores.assert_same(stores.everything(f"{bucket}/store"), expected)


def test_a_request_to_s3_that_fails_once_is_made_again(bucket, s3_server, tiny_bert, pairs_csv, expected):
    s3_server.fail_once = {
        ("PUT", "hidden/c."),
        ("PUT", "manifests/"),
        ("GET", "attention/c."),
        ("GET", "list-type"),
    }
    extract(pairs_csv, f"{bucket}/store", tiny_bert, masked=True, pad_states=True)
    stores.assert_same(stores.everything(f"{bucket}/store"), expected, rounding=True)
    assert not s3_server.fail_once


def test_analyses_read_from_s3(bucket, reference):
    copy(reference, f"{bucket}/store")
    assert layerbank.analyze.similarity(f"{bucket}/store").equals(layerbank.analyze.similarity(reference))


def test_a_missing_bucket_is_named(s3_server, tiny_bert):
    with pytest.raises(LayerbankError, match="s3://no-such-bucket"):
        extract(["a cat"], "s3://no-such-bucket/store", tiny_bert)


@pytest.fixture(scope="module")
def bert_sized(tmp_path_factory):
    """Random values in BERT-base's shapes: 60 sentences of 30 tokens."""
    from dataclasses import replace

    from layerbank.store._writing import writing
    from layerbank.store.format._keys import text_keys
    from layerbank.store.format._records import DatasetInfo, ModelInfo, digest, table_record

    path, table = tmp_path_factory.mktemp("sized") / "store", layerbank.data.read(stores.sentences(60)).table
    blank = ModelInfo(*["0" * 32] * 4, True, "float32", None, 1, "bert", *[1] * 4, False, True, True, 0.0, {})
    info = replace(blank, depth=12, width=768, static_width=768, heads=12)
    hidden = np.random.default_rng(0).standard_normal((13, 1800, 768), np.float32).astype(np.float16)
    arrays = {"hidden": hidden, "tokens": np.zeros((1800, 4), np.int32)}
    piece = Piece(
        text_keys(table["sentence"]), np.full(60, 30), arrays, {"hidden": tuple(range(13)), "tokens": (0,)}
    )
    with writing(path) as store:
        store.add_model(store.catalog(), info, ["a"])
        write_segment(Folder(path), "zarr", info.id, [piece])
        store.add_dataset(
            store.catalog(), DatasetInfo("data", digest(table_record(table)), 60, ()), table, []
        )
    return path, hidden


@pytest.mark.parametrize(
    ("name", "backend"), [("store", "zarr"), ("store", "hdf5"), ("store.zip", None), ("store.h5", None)]
)
def test_a_layer_or_a_sentence_moves_little_more_than_its_own_bytes(
    bucket, s3_server, bert_sized, name, backend
):
    path, hidden = bert_sized
    copy(path, f"{bucket}/{name}", backend=backend)
    s3_server.sent = 0
    np.testing.assert_array_equal(layerbank.open(f"{bucket}/{name}").view().to_dask(7).compute(), hidden[7])
    assert hidden[7].nbytes <= s3_server.sent <= 1.2 * hidden[7].nbytes
    s3_server.sent = 0
    np.testing.assert_array_equal(layerbank.open(f"{bucket}/{name}").view().hidden(2), hidden[:, 60:90])
    assert s3_server.sent < 4e6


@pytest.mark.parametrize("name", ["store.zip", "store.h5"])
def test_a_single_file_is_read_over_http_though_requests_fail_once(web, tmp_path, reference, expected, name):
    copy(reference, tmp_path / name)
    web.fail_once = {("GET", name)}
    copy(f"{web.url}/{name}", tmp_path / "fetched")
    stores.assert_same(stores.everything(tmp_path / "fetched"), expected)
    view = layerbank.open(f"{web.url}/{name}?signature=abc").view()
    np.testing.assert_array_equal(view.pooled(0), expected["pooled"][0])
    assert not web.fail_once


@pytest.fixture
def pauses(monkeypatch):
    slept = []
    monkeypatch.setattr(_remote, "time", SimpleNamespace(time=time.time, sleep=slept.append))
    return slept


@pytest.mark.parametrize("name", ["store.zip", "store.h5"])
def test_a_failed_connection_is_tried_again_and_is_neither_absence_nor_damage(
    web, tmp_path, reference, expected, monkeypatch, pauses, name
):
    copy(reference, tmp_path / name)
    monkeypatch.setattr("layerbank.store.places._http._HEAD", 2048)  # so that there are many requests
    request, made, failing = aiohttp.ClientSession._request, [], range(0)

    async def unreliable(*arguments, **options):
        made.append(None)
        if len(made) in failing:
            raise aiohttp.ClientOSError(104, "Connection reset by peer")
        return await request(*arguments, **options)

    def read():
        made.clear()
        return layerbank.open(f"{web.url}/{name}").view().pooled(0)

    monkeypatch.setattr(aiohttp.ClientSession, "_request", unreliable)
    read()
    for first in range(1, len(made), len(made) // 5):
        failing = range(first, first + 2)
        np.testing.assert_array_equal(read(), expected["pooled"][0])
        failing = range(first, 10**6)
        with pytest.raises(LayerbankError, match="Connection reset") as caught:
            read()
        assert not isinstance(caught.value, DamagedStoreError)


@pytest.mark.parametrize("spell", [str, lambda seconds: formatdate(time.time() + seconds, usegmt=True)])
def test_a_busy_server_is_given_the_time_that_it_asks_for(web, tmp_path, reference, pauses, spell):
    copy(reference, tmp_path / "store.zip")
    serve = web.application

    def busy(environ, start_response):
        if pauses:
            return serve(environ, start_response)
        start_response("429 Too Many Requests", [("Retry-After", spell(100))])
        return [b""]

    web.application = busy
    assert layerbank.open(f"{web.url}/store.zip").datasets
    assert len(pauses) == 1 and 50 < pauses[0] <= 100


def test_http_goes_through_the_proxy_that_the_environment_names(web, tmp_path, reference, monkeypatch):
    copy(reference, tmp_path / "store.zip")
    monkeypatch.delenv("NO_PROXY", raising=False)
    monkeypatch.setenv("http_proxy", web.url)
    monkeypatch.setenv("no_proxy", "")
    with socket.socket() as unused:  # bound but not listening, so that only the proxy can answer
        unused.bind(("127.0.0.1", 0))
        assert layerbank.open(f"http://127.0.0.1:{unused.getsockname()[1]}/store.zip").datasets


def test_what_http_cannot_serve_is_explained(web, tmp_path, reference, tiny_bert):
    copy(reference, tmp_path / "store.zip")
    view = layerbank.open(f"{web.url}/store.zip").view()
    with pytest.raises(LayerbankError, match="read-only"):
        extract(["a cat"], f"{web.url}/store.zip", tiny_bert)
    extract(["a cat"], tmp_path / "store.zip", tiny_bert)
    with pytest.raises(LayerbankError, match="replaced"):
        view.pooled(1)
    for url, message in [("absent.zip", "no store"), ("folder", "no store")]:
        with pytest.raises(LayerbankError, match=message):
            layerbank.open(f"{web.url}/{url}")
