import base64
import http.client
import json
import signal
import socket
import subprocess
import sys
import urllib.parse

import fsspec
import numpy as np
import pytest
from scipy.linalg import orthogonal_procrustes
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import StandardScaler

import layerbank
from layerbank.explore import _attention, _map
from layerbank.explore._server import serving
from layerbank.store import arrays
from tests import stores
from tests.explore.conftest import SPLITS


def get(address, path, **headers):
    """With the token of `address`, if it has one."""
    parts = urllib.parse.urlsplit(address)
    path += ("&" if "?" in path else "?") + parts.query
    connection = http.client.HTTPConnection(parts.netloc)
    connection.request(
        "GET", path, headers={name.replace("_", "-"): text for name, text in headers.items()}
    )
    response = connection.getresponse()
    return response, response.read()


def ask(address, name, **fields):
    def unpack(value):
        return (
            np.frombuffer(base64.b64decode(value["base64"]), value["dtype"])
            if "base64" in value
            else value
        )

    return json.loads(
        get(address, f"/api/{name}?{urllib.parse.urlencode(fields)}")[1], object_hook=unpack
    )


@pytest.mark.parametrize("path", ["/", "/main.js", "/api/rows"])
def test_only_the_pages_own_host_is_answered_and_never_with_cors(address, path):
    for host in ("example.test", "localhost.example.test:80", "127.0.0.1.example.test", ""):
        assert get(address, path, Host=host)[0].status == 403
    response, _ = get(address, path, Host="localhost:9000", Origin="http://example.test")
    assert response.status == 200
    assert [
        name for name, _ in response.getheaders() if name.lower().startswith("access-control")
    ] == []
    assert get(address, path, Sec_Fetch_Site="cross-site")[0].status == (
        200 if path == "/" else 403
    )


@pytest.mark.parametrize("path", ["/", "/main.js", "/api/rows", "/api/nothing"])
def test_nothing_is_answered_without_the_token(address, path):
    bare = address.partition("?")[0]
    for wrong in (bare, f"{bare}?token=", f"{bare}?token=%C3%A9", address[:-1]):
        response, body = get(wrong, path)
        assert (
            response.status == 403 and b"roof" not in body and not response.getheader("Set-Cookie")
        )


def test_a_bookmark_works_after_a_restart_by_its_token_or_by_the_cookie(explored):
    with serving(explored, 0) as first:
        cookie = get(first, "/")[0].getheader("Set-Cookie").partition(";")[0]
    with serving(explored, urllib.parse.urlsplit(first).port):
        assert get(first, "/api/rows")[0].status == 200
        assert get(first.partition("?")[0], "/api/rows", Cookie=cookie)[0].status == 200
        assert get(first.partition("?")[0], "/api/rows", Cookie=cookie[:-1])[0].status == 403


@pytest.mark.skipif(sys.platform == "win32", reason="checks file modes")
def test_a_token_that_others_could_read_or_that_cannot_be_saved_is_not_used_again(
    explored, tmp_path, monkeypatch
):
    def token():
        with serving(explored, 0) as address:
            return address.partition("token=")[2]

    monkeypatch.setenv("LAYERBANK_CACHE", str(tmp_path))
    first = token()
    (saved,) = tmp_path.iterdir()
    assert saved.stat().st_mode & 0o077 == 0 and len(first) >= 32
    saved.chmod(0o644)
    assert first != token() == token()
    monkeypatch.setenv("LAYERBANK_CACHE", str(saved))  # which is no folder
    assert token() != token()


def test_a_view_is_explored_with_only_its_own_model_site_and_rows(causal):
    part = causal.store.view("tiny-gpt2", "main", site="neurons").take([1, 0])
    with serving(part, 0) as address:
        assert ask(address, "store", reopen=1)["datasets"] == ["main"]
        about = ask(address, "view", model="tiny-bert")
        assert (about["models"], about["sites"], about["rows"]) == (["tiny-gpt2"], ["neurons"], 2)
        assert [row["text"] for row in ask(address, "rows")["rows"]] == list(part.table["sentence"])
        assert "view is of dataset" in ask(address, "rows", dataset="slim")["message"]


def test_a_causal_models_map_is_of_standardised_content_by_default(address, causal):
    vectors = StandardScaler().fit_transform(causal.pooled(2, "content")[causal.valid])
    explained = ask(address, "map", model="tiny-gpt2", layer=2)["explained"]
    np.testing.assert_allclose(explained, PCA(2).fit(vectors).explained_variance_ratio_, atol=1e-4)


@pytest.mark.parametrize("path", ["/../_server.py", "/..%2F_server.py", "/api/nothing"])
def test_nothing_but_the_page_is_served(address, path):
    assert get(address, path)[0].status == 404


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_the_command_prints_its_address_first_and_needs_no_torch(explored):
    code = (
        "import signal, sys, webbrowser; from layerbank.cli import main\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler); webbrowser.open = print\n"
        "main(sys.argv[1:], standalone_mode=False); print({'torch', 'transformers'} & "
        "set(sys.modules))"
    )
    command = [sys.executable, "-c", code, "explore", str(explored), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().strip()
            assert address.startswith("http://127.0.0.1:")
            for name in ("row", "grid", "head", "neighbours", "map"):
                assert "kind" not in ask(address, name, row=0, layer=1, head=1, word=0)
        finally:
            process.send_signal(signal.SIGINT)
        launched, imported = process.stdout.read().split()
        assert launched.startswith("file://") and "token" not in launched and imported == "set()"
    assert process.returncode == 0


def test_a_taken_port_or_a_missing_store_is_a_plain_error(explored, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for store, port, cause in [
            (explored, taken.getsockname()[1], "--port"),
            (explored, 70_000, "--port"),
            (tmp_path / "none.zarr", 0, "no store"),
        ]:
            result = stores.cli("explore", store, "--port", port, "--no-browser")
            assert result.exit_code == 1 and cause in result.output


@pytest.mark.parametrize("name", ["one.h5", "one.zip", "memory://explore/far.zarr"])
def test_single_files_and_urls_are_served(explored, view, tmp_path, name):
    place = name if "://" in name else tmp_path / name
    layerbank.store.copy(explored, place)
    with serving(place, 0) as address:
        weights = ask(address, "head", row=0, layer=2, head=2)["weights"]
    np.testing.assert_array_equal(weights, view.attention(0)[1, 1].ravel())
    if "://" in name:
        fsspec.filesystem("memory").rm("/explore", recursive=True)


@pytest.mark.parametrize("model", ["tiny-bert", "tiny-gpt2"])
@pytest.mark.parametrize("row", [0, 1, 3, 6])
def test_a_words_weights_still_sum_to_one(address, model, row):
    head = ask(address, "head", model=model, row=row, layer=1, head=3, unit="words")
    np.testing.assert_allclose(
        head["weights"].reshape(len(head["units"]), -1).sum(axis=1), 1, atol=2e-3
    )


@pytest.mark.parametrize("i", range(len(SPLITS)))
def test_words_end_at_punctuation_targets_and_unspaced_tokens_and_add_up(address, view, i):
    causal, (text, _, words) = view.store.view("tiny-gpt2", "splits"), SPLITS[i]
    row = ask(address, "row", dataset="splits", row=i)
    assert "|".join(text[slice(*span)] for span in row["words"]) == words
    # A token belongs to the first word that does not end before it, so white space goes to the
    # next.
    ends = [stop for _, stop in causal.token_spans(i)]
    expected = np.bincount(
        np.searchsorted([stop for _, stop in row["words"]], ends),
        np.nan_to_num(causal.surprisal(i)),
    )
    np.testing.assert_allclose(np.array(row["surprisal"], float), expected, rtol=1e-5)
    for target in row["targets"]:
        assert row["target_surprisal"] == pytest.approx(expected[row["words"].index(target)])


def test_byte_level_tokens_are_labelled_by_their_text(address):
    units = ask(address, "head", model="tiny-gpt2", row=3, layer=1, head=1)["units"]
    assert [unit["label"] for unit in units[1:5]] == ["二 1/3", "二 2/3", "二 3/3", "人 1/3"]


def test_a_long_rows_thumbnails_keep_each_heads_peak(address, view, monkeypatch):
    monkeypatch.setattr(_attention, "_CELLS_A_READ", 1)
    grid, weights = ask(address, "grid", row=3), view.attention(3)
    tokens = weights.shape[-1]
    cell = np.searchsorted(np.arange(32) * tokens // 32, np.arange(tokens), "right") - 1
    for small, large in zip(
        grid["cells"].reshape(12, 32, 32), weights.reshape(12, -1), strict=True
    ):
        query, key = divmod(large.argmax(), tokens)
        assert tokens > 32 and small[cell[query], cell[key]] == 255


@pytest.mark.parametrize(
    ("vectors", "scale"), [("mean", "standardised"), ("content", ""), ("contextual", "raw")]
)
def test_the_map_is_scikit_learns_pca_turned_to_fit_the_next_layer(address, view, vectors, scale):
    placed = {}
    for layer in (0, 3, 1, 2):
        answer = ask(address, "map", layer=layer, vectors=vectors, scale=scale)
        values = (
            view.targets(layer)[:, 0] if vectors == "contextual" else view.pooled(layer, vectors)
        )
        rows = np.flatnonzero(~np.isnan(values[:, 0]))
        values = StandardScaler(with_std=scale != "raw").fit_transform(values)
        pca = PCA(2).fit(values[rows])
        placed[layer] = answer["points"].reshape(-1, 2)
        assert answer["rows"].tolist() == rows.tolist() and answer["sample"] is None
        along = placed[layer] @ np.transpose(answer["axes"])
        np.testing.assert_allclose(np.abs(along), np.abs(pca.transform(values[rows])), atol=1e-3)
        np.testing.assert_allclose(answer["explained"], pca.explained_variance_ratio_, atol=1e-4)
    for layer in range(3):
        turn, _ = orthogonal_procrustes(placed[layer], placed[layer + 1])
        np.testing.assert_allclose(turn, np.eye(2), atol=1e-3)


@pytest.mark.parametrize("scale", ["raw", "standardised"])
def test_a_sparse_sites_neighbours_are_scikit_learns(tmp_path, scale):
    store = tmp_path / "sparse.zarr"
    texts = [text.rpartition(" ")[0] for text in stores.sentences(20)]  # only plain words
    stores.handmade(store, {"sentence": texts})
    layerbank.store.derive(store, lambda x, _: x * (x > 0.5), name="mine", layers=[1])
    view = layerbank.open(store).view(site="mine")
    vectors = np.concatenate([view.words(i, [1])[0] for i in range(len(view))]).astype(float)
    if scale != "raw":
        vectors = StandardScaler().fit_transform(vectors)
    own = len(texts[0].split())
    expected = np.sort(np.delete(cosine_similarity(vectors)[own], own))[::-1][:10]
    with serving(store, 0) as address:
        found = ask(address, "neighbours", site="mine", layer=1, row=1, word=0, scale=scale)
    assert arrays.is_sparse(view)
    np.testing.assert_allclose([one["cosine"] for one in found], expected, atol=1e-5)


def test_a_site_of_one_dimension_has_a_map(tmp_path):
    store = tmp_path / "narrow.zarr"
    stores.handmade(store, {"sentence": stores.sentences(5)})
    layerbank.store.derive(store, lambda x, _: x[:, :1], name="mine", layers=[1])
    with serving(store, 0) as address:
        explained = ask(address, "map", site="mine", layer=1)["explained"]
    np.testing.assert_allclose(explained, [1, 0], atol=1e-6)


def test_equal_vectors_make_one_spot(address):
    answer = ask(address, "map", layer=0, vectors="first")
    assert not answer["points"].any() and answer["explained"] == [0, 0]


def test_a_large_map_is_the_same_sample_each_time(explored, monkeypatch):
    monkeypatch.setattr(_map, "_MOST_ROWS", 20)
    samples = []
    for layer in (1, 2):
        with serving(explored, 0) as address:
            samples.append(ask(address, "map", layer=layer)["rows"].tolist())
    assert samples[0] == samples[1] != list(range(20)) and len(set(samples[0]) - {5}) == 20


def test_a_wide_sites_map_is_the_same_pca_of_a_smaller_sample(explored, view, monkeypatch):
    monkeypatch.setattr(_map, "_WIDEST_SCATTER", 8)
    monkeypatch.setattr(_map, "_MOST_VALUES", 20 * view.info.width)
    with serving(explored, 0) as address:
        answer = ask(address, "map", layer=2, scale="raw")
    expected = PCA(2).fit(view.pooled(2)[answer["rows"]]).explained_variance_ratio_
    assert answer["sample"] == {"size": 20, "of": 59}
    np.testing.assert_allclose(answer["explained"], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "fields", "cause"),
    [
        ("row", {"row": -1}, "no row -1"),
        ("row", {"row": "x"}, "whole number"),
        ("head", {"row": 0, "layer": 1, "head": 0}, "no head 0"),
        ("features", {"row": 0, "layer": 1, "dimension": -1}, "no dimension -1"),
        ("holders", {"feature": "nope"}, "no feature 'nope'"),
        ("rows", {"where": "nope=1"}, "no column 'nope'"),
        ("map", {"layer": 1, "model": "tiny-gpt2", "vectors": "first"}, "is a causal model"),
        ("map", {"layer": 1, "column": "literal_1"}, "needs two rows"),
    ],
)
def test_a_wrong_address_names_its_cause(address, name, fields, cause):
    assert cause in ask(address, name, **fields)["message"]
