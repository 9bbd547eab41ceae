"""Folders on a static web server, and on a mock of the Hugging Face Hub."""

import hashlib
import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from huggingface_hub import constants
from werkzeug.utils import redirect
from werkzeug.wrappers import Request, Response

import layerbank
from layerbank.errors import DamagedStoreError, LayerbankError
from layerbank.store import copy, remove, verify
from layerbank.store.places import _http
from layerbank.store.segments import _writer
from tests import stores

TEXTS = stores.sentences(12)


@pytest.fixture(autouse=True)
def small_head(monkeypatch):
    """Or else the first request would bring each of these files whole."""
    monkeypatch.setattr(_http, "_HEAD", 64)


def test_a_folder_reads_whole_over_http(web, folder, expected, tmp_path):
    web.fail_once = {("GET", "index.json"), ("GET", "manifests/"), ("GET", "segments/")}
    copy(f"{web.url}/store?signature=abc", tmp_path / "fetched")
    stores.assert_same(stores.everything(tmp_path / "fetched"), expected)
    assert not web.fail_once and all(target.endswith("?signature=abc") for target in web.requests)


@pytest.mark.parametrize("name", ["store", "store.zip"])
def test_a_server_without_ranges_sends_each_file_once(
    tmp_path, reference, expected, monkeypatch, caplog, name
):
    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            seen.append(self.path)

    copy(reference, tmp_path / name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        seen = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        values = stores.everything(f"http://127.0.0.1:{server.server_port}/{name}")
        server.shutdown()
    stores.assert_same(values, expected)
    assert len(seen) == len(set(seen)) and caplog.text.count("does not serve byte ranges") == 1


@pytest.mark.parametrize(("backend", "number"), [("zarr", 1), ("zarr", 2), ("hdf5", 2)])
def test_a_row_takes_few_requests_among_many_segments(web, tmp_path, monkeypatch, backend, number):
    monkeypatch.setattr(_writer, "SEGMENT_BYTES", 1)
    with stores.in_format(number):
        values = stores.handmade(tmp_path / "store", {"sentence": TEXTS}, backend=backend)
        for web.ranges in (0, 1, "many"):
            web.requests.clear()
            found = layerbank.open(f"{web.url}/store").view().hidden(7)
            np.testing.assert_array_equal(found, values[TEXTS[7]]["hidden"])
            assert len(web.requests) <= 10 < len(list(tmp_path.glob("store/manifests/*")))


def test_a_row_of_a_zip_takes_few_requests_too(web, tmp_path, monkeypatch):
    monkeypatch.setattr(_writer, "SEGMENT_BYTES", 1)
    monkeypatch.setattr(_http, "_HEAD", 4096)
    values = stores.handmade(tmp_path / "store.zip", {"sentence": TEXTS})
    found = layerbank.open(f"{web.url}/store.zip").view().hidden(7)
    np.testing.assert_array_equal(found, values[TEXTS[7]]["hidden"])
    assert len(web.requests) <= 10


@pytest.mark.parametrize(
    ("ranges", "gap", "requests"), [("many", 0, 2), (1, 10**6, 3), (1, 0, 15), (0, 0, 1)]
)
def test_scattered_ranges_share_requests_where_they_can(web, tmp_path, monkeypatch, ranges, gap, requests):
    monkeypatch.setattr(_http, "_GAP", gap)
    web.ranges, data = ranges, np.random.default_rng(0).bytes(20_000) + b"\r\n"
    (tmp_path / "file").write_bytes(data)
    wanted = [
        (19_000, len(data)),
        (3, 9),
        (7, 7),
        *((start, start + 500) for start in range(50, 12_000, 1000)),
    ]
    assert _http.Http(web.url).blob("file").read(wanted) == [data[start:stop] for start, stop in wanted]
    assert len(web.requests) == requests


def test_what_is_wrong_with_a_published_folder_is_explained(web, tmp_path):
    store, url = tmp_path / "store", f"{web.url}/store"
    stores.handmade(store, {"sentence": TEXTS[:6]})
    stores.handmade(store, {"sentence": TEXTS[6:]}, name="more")
    for change in (lambda: remove(url, datasets=["made"]), lambda: copy(store, f"{web.url}/new")):
        with pytest.raises(LayerbankError, match="read-only"):
            change()
    stale = (store / "index.json").read_bytes()
    copy(store, store)
    (store / "index.json").write_bytes(stale)
    with pytest.raises(LayerbankError, match="out of date"):
        layerbank.open(url).view(dataset="made").hidden(0)
    (store / "index.json").unlink()
    with pytest.raises(LayerbankError, match="store copy FOLDER FOLDER"):
        layerbank.open(url)
    copy(store, store)
    assert verify(url).empty
    next(store.glob("segments/*/hidden/c.*")).write_bytes(b"")
    with pytest.raises(DamagedStoreError, match="has 0 bytes"):
        layerbank.open(url).view(dataset="made").hidden(0)


@pytest.fixture
def hub(web, tmp_path, monkeypatch):
    """The private dataset repository me/bank, whose revisions are folders. Arrays come from another host."""
    files, tree = web.application, "/api/datasets/me/bank/tree/"

    @Request.application
    def application(request):
        if request.host.startswith("localhost"):
            assert "Authorization" not in request.headers
            return files
        if request.headers.get("Authorization") != "Bearer hf_dummy":
            return Response(status=401)
        if request.path.startswith(tree):
            revision, _, folder = request.path.removeprefix(tree).partition("/")
            root = tmp_path / revision
            if not (root / folder).is_dir():
                return Response(status=404, headers={"X-Error-Code": "EntryNotFound"})
            entries = [
                {"type": "file" if path.is_file() else "directory", "size": path.stat().st_size}
                | {"path": path.relative_to(root).as_posix(), "oid": hashlib.sha1(bytes(path)).hexdigest()}
                for path in (root / folder).rglob("*")
            ]
            return Response(json.dumps(entries), content_type="application/json")
        path = request.environ["PATH_INFO"] = request.path.removeprefix("/datasets/me/bank/resolve")
        if "/c." in path or path.endswith(".zip"):
            return redirect(web.url.replace("127.0.0.1", "localhost") + path)
        return files

    web.application = application
    monkeypatch.setattr(constants, "ENDPOINT", web.url)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setenv("HF_TOKEN", "hf_dummy")
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    return web


@pytest.mark.parametrize(("place", "path"), [("main", ""), ("v1/a b", "@v1/a b"), ("main/a.zip", "/a.zip")])
def test_a_row_is_read_from_the_hub_with_no_listing(hub, tmp_path, place, path):
    values = stores.handmade(tmp_path / place, {"sentence": TEXTS})
    found = layerbank.open(f"hf://datasets/me/bank{path}").view().hidden(7)
    np.testing.assert_array_equal(found, values[TEXTS[7]]["hidden"])
    assert not any("/api/" in target for target in hub.requests)
    assert len(hub.requests) <= 10 or path.endswith(".zip")


def test_the_hub_is_listed_afresh_where_the_index_falls_short(hub, tmp_path, monkeypatch):
    store, url = tmp_path / "main" / "store", "hf://datasets/me/bank/store"
    stores.handmade(store, {"sentence": TEXTS}, ["pooled"])
    assert not layerbank.open(url).view().has("hidden")
    shutil.copy(store / "index.json", tmp_path)
    right = stores.handmade(store, {"sentence": TEXTS})[TEXTS[0]]["hidden"]
    shutil.copy(tmp_path / "index.json", store)
    np.testing.assert_array_equal(layerbank.open(url).view().hidden(0), right)
    (store / "index.json").unlink()
    np.testing.assert_array_equal(layerbank.open(url).view().hidden(0), right)
    assert verify(url).empty
    with pytest.raises(LayerbankError, match="read-only"):
        copy(store, f"{url}2")
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    with pytest.raises(LayerbankError, match="401"):
        layerbank.open(url)
