"""Stores on a static web server, and on a mock of the Hugging Face Hub."""

import hashlib
import json
import pickle
import random
import shutil
import socket
import threading
import time
import traceback
from email.utils import formatdate
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import numpy as np
import pytest
from huggingface_hub import constants
from werkzeug.wrappers import Request, Response

import layerbank
from layerbank.errors import DamagedStoreError, LayerbankError
from layerbank.extract import extract
from layerbank.store import copy, remove, verify
from tests import stores

TEXTS = stores.sentences(12)
SIGNATURE = "Policy=a%2fb%7E~%3D&name=UTF-8%27%27a%2A"  # which any requoting changes


@pytest.fixture(autouse=True)
def small_head(monkeypatch):
    """Or else the first request would bring each of these files whole."""
    monkeypatch.setattr("layerbank.store.places._http._HEAD", 256)


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The seconds that the client would have waited."""
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    return slept


@pytest.mark.parametrize(
    ("name", "backend"),
    [("store", "zarr"), ("store", "hdf5"), ("store.zip", None), ("store.h5", None)],
)
def test_a_store_reads_whole_over_http(
    web, reference, expected, tmp_path, monkeypatch, name, backend
):
    monkeypatch.setattr("layerbank.store.places._http._HEAD", 8192)
    copy(reference, tmp_path / name, backend=backend)
    copy(f"{web.url}/{name}?signature=abc", tmp_path / "fetched")
    stores.assert_same(stores.everything(tmp_path / "fetched"), expected)
    assert all(target.endswith("?signature=abc") for target in web.requests)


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
    monkeypatch.setattr("layerbank.store.segments._writer.SEGMENT_BYTES", 1)
    with stores.in_format(number):
        values = stores.handmade(tmp_path / "store", {"sentence": TEXTS}, backend=backend)
        for web.ranges in (False, True):
            web.requests.clear()
            found = layerbank.open(f"{web.url}/store").view().hidden(7)
            np.testing.assert_array_equal(found, values[TEXTS[7]]["hidden"])
            assert len(web.requests) <= 10 < len(list(tmp_path.glob("store/manifests/*")))


def test_a_row_of_a_zip_takes_few_requests_too(web, tmp_path, monkeypatch):
    monkeypatch.setattr("layerbank.store.segments._writer.SEGMENT_BYTES", 1)
    monkeypatch.setattr("layerbank.store.places._http._HEAD", 4096)
    values = stores.handmade(tmp_path / "store.zip", {"sentence": TEXTS})
    found = layerbank.open(f"{web.url}/store.zip").view().hidden(7)
    np.testing.assert_array_equal(found, values[TEXTS[7]]["hidden"])
    assert len(web.requests) <= 10


def signed_redirect(web, path):
    """To another host name, as a file server's."""

    def application(environ, start_response):
        address = web.url.replace("127.0.0.1", "localhost") + quote(path)
        start_response("302 Found", [("Location", f"{address}?{SIGNATURE}")])
        return [b""]

    return application


@pytest.fixture(params=["http", "hub"])
def published(request, web, tmp_path):
    """`publish(name)` makes a store, and returns a function that reads and checks a row of it."""
    root = f"{web.url}/main"
    if request.param == "hub":
        request.getfixturevalue("hub")
        root = "hf://datasets/me/bank"

    def publish(name="store"):
        values = stores.handmade(tmp_path / "main" / name, {"sentence": TEXTS})

        def read():
            web.requests.clear()
            found = layerbank.open(f"{root}/{name}").view().hidden(7)
            np.testing.assert_array_equal(found, values[TEXTS[7]]["hidden"])

        return read

    return publish


def intercept(web, change):
    """Every request goes to `change(request, serve)`, where `serve()` gives the usual response."""
    usual = web.application

    @Request.application
    def application(request):
        return change(request, lambda: Response.from_app(usual, request.environ, buffered=True))

    web.application = application


def whole_file_after_the_first_range(request, serve):
    if request.range and request.range.ranges[0][0] > 0:
        del request.environ["HTTP_RANGE"]
    return serve()


def part_of_each_range(request, serve):
    if request.range:
        start, stop = request.range.ranges[0]
        request.environ["HTTP_RANGE"] = f"bytes={start}-{min(stop, start + 150) - 1}"
    return serve()


def unknown_size(request, serve):
    response = serve()
    if response.status_code == 206:
        response.headers["Content-Range"] = (
            response.headers["Content-Range"].partition("/")[0] + "/*"
        )
    return response


@pytest.mark.parametrize("name", ["store", "store.zip"])
@pytest.mark.parametrize(
    "answer", [whole_file_after_the_first_range, part_of_each_range, unknown_size]
)
def test_each_answer_that_rfc_9110_allows_to_a_range_is_read(web, published, name, answer):
    read = published(name)
    intercept(web, answer)
    read()


def test_reads_succeed_though_15_percent_of_answers_are_500(web, published, pauses):
    read, draw = published(), random.Random(0)
    intercept(web, lambda request, serve: Response(status=500) if draw.random() < 0.15 else serve())
    for _ in range(12):
        read()
    assert len(pauses) > 5


@pytest.mark.parametrize("name", ["store", "store.h5"])
def test_an_answer_that_breaks_off_is_asked_for_again_and_is_neither_absence_nor_damage(
    web, published, name
):
    read, failing = published(name), range(0)

    def break_off(request, serve):
        response = serve()
        if len(web.requests) in failing:
            response.response = [response.data[:-1]]
        return response

    intercept(web, break_off)
    read()
    for first in (1, len(web.requests) // 2, len(web.requests)):
        failing = range(first, first + 3)
        read()
        failing = range(first, 10**6)
        with pytest.raises(LayerbankError, match=r"A request to .* failed") as caught:
            read()
        assert not isinstance(caught.value, DamagedStoreError)


@pytest.mark.parametrize(
    ("published", "header", "value"),
    [
        ("http", "Retry-After", lambda: "100"),
        ("http", "Retry-After", lambda: formatdate(time.time() + 100, usegmt=True)),
        ("hub", "RateLimit", lambda: '"resolvers";r=0;t=100'),
    ],
    indirect=["published"],
)
def test_a_busy_server_is_given_the_time_that_it_asks_for(web, published, pauses, header, value):
    def busy(request, serve):
        return (
            serve()
            if pauses or not request.range
            else Response(status=429, headers={header: value()})
        )

    read = published()
    intercept(web, busy)
    read()
    assert len(pauses) == 1 and 50 < pauses[0] <= 101


def test_a_netrc_entry_serves_a_web_server_and_does_not_displace_the_hubs_token(
    request, web, published, tmp_path, monkeypatch
):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password secret")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    read, seen = published(), set()
    intercept(web, lambda request, serve: seen.add(request.headers.get("Authorization")) or serve())
    read()
    on_hub = request.node.callspec.params["published"] == "hub"
    assert seen == ({"Bearer hf_dummy", None} if on_hub else {"Basic bWU6c2VjcmV0"})


@pytest.mark.parametrize("published", ["http"], indirect=True)
def test_a_signed_redirect_is_followed_byte_for_byte(web, published, monkeypatch):
    def sign(request, serve):
        if not request.host.startswith("localhost"):
            return signed_redirect(web, request.path)
        return serve() if request.query_string.decode() == SIGNATURE else Response(status=403)

    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    read = published()
    intercept(web, sign)
    read()


def test_http_goes_through_the_proxy_that_the_environment_names(
    web, tmp_path, reference, monkeypatch
):
    copy(reference, tmp_path / "store.zip")
    monkeypatch.delenv("NO_PROXY", raising=False)
    monkeypatch.setenv("http_proxy", web.url)
    monkeypatch.setenv("no_proxy", "")
    with socket.socket() as unused:  # bound but not listening, so that only the proxy can answer
        unused.bind(("127.0.0.1", 0))
        assert layerbank.open(f"http://127.0.0.1:{unused.getsockname()[1]}/store.zip").datasets


def test_what_http_cannot_serve_is_explained(web, tmp_path, reference):
    copy(reference, tmp_path / "store.zip")
    view = layerbank.open(f"{web.url}/store.zip").view()
    with pytest.raises(LayerbankError, match="read-only"):
        copy(reference, f"{web.url}/new.zip")
    stores.handmade(tmp_path / "store.zip", {"sentence": TEXTS})
    with pytest.raises(LayerbankError, match="replaced"):
        view.pooled(1)
    for url, message in [("absent.zip", "no store"), ("folder", "no store")]:
        with pytest.raises(LayerbankError, match=message):
            layerbank.open(f"{web.url}/{url}")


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
    """The private repository me/bank, with a folder for each revision.

    Arrays come from another host.
    """
    files, tree = web.application, "/api/datasets/me/bank/tree/"

    @Request.application
    def application(request):
        if request.host.startswith("localhost"):
            is_sound = (
                request.query_string.decode() == SIGNATURE
                and "Authorization" not in request.headers
            )
            return files if is_sound else Response(status=403)
        if request.headers.get("Authorization") != "Bearer hf_dummy":
            return Response(status=401)
        if request.path.startswith(tree):
            revision, _, folder = request.path.removeprefix(tree).partition("/")
            root = tmp_path / revision
            if not (root / folder).is_dir():
                return Response(status=404, headers={"X-Error-Code": "EntryNotFound"})
            entries = [
                {"type": "file" if path.is_file() else "directory", "size": path.stat().st_size}
                | {
                    "path": path.relative_to(root).as_posix(),
                    "oid": hashlib.sha1(bytes(path)).hexdigest(),
                }
                for path in (root / folder).rglob("*")
            ]
            return Response(json.dumps(entries), content_type="application/json")
        path = request.environ["PATH_INFO"] = request.path.removeprefix("/datasets/me/bank/resolve")
        if "/c." in path or path.endswith(".zip"):
            return signed_redirect(web, path)
        return files

    web.application = application
    monkeypatch.setattr(constants, "ENDPOINT", web.url)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setenv("HF_TOKEN", "hf_dummy")
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    return web


@pytest.mark.parametrize(
    ("place", "path"), [("main", ""), ("v1/a b", "@v1/a b"), ("main/a.zip", "/a.zip")]
)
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


@pytest.mark.parametrize("name", ["store", "store.zip"])
def test_a_password_reaches_the_server_and_nothing_else(web, tmp_path, caplog, name):
    def guarded(request, serve):
        given = request.authorization
        if given and (given.username, given.password) == ("me", "s3cret/x"):
            return serve()
        return Response(status=401)

    caplog.set_level("DEBUG")
    stores.handmade(tmp_path / name, {"sentence": TEXTS})
    intercept(web, guarded)
    url = f"{web.url}/{name}".replace("//", "//me:s3cret%2Fx@")
    store = layerbank.open(url)
    assert pickle.loads(pickle.dumps(store.view())).pooled(1).shape == (12, 6)
    shown = [repr(store), store.location, repr(store.view()), str(layerbank.store.info(store))]
    shown += [stores.cli("store", "info", url, *flags).output for flags in ([], ["--json"])]
    shown += [stores.cli("store", "copy", url, tmp_path / "copy").output]
    for failing in [
        lambda: store.view().attention(0),  # which suggests a command
        lambda: store.view(dataset="other"),
        lambda: layerbank.open(url.replace("store", "other")),
        lambda: layerbank.open(url.replace("%2Fx", "-wrong")),
        lambda: layerbank.open(url.replace("%2F", "/")),
        lambda: layerbank.open(url.replace("http", "unknown")),
        lambda: remove(url, abandoned=True),
        lambda: extract(f"{url.replace('%2F', '#')}#made", tmp_path / "new", "model"),
        lambda: layerbank.data.read(url),
    ]:
        with pytest.raises(LayerbankError) as caught:
            failing()
        shown += traceback.format_exception(caught.value)
    assert "me:***@127.0.0.1" in shown[0] and "s3cret" not in "".join(shown) + caplog.text
