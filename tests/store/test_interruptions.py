"""Kills, Ctrl-C, a full disk and other writers, with real processes."""

import multiprocessing
import os
import resource
import shutil
import signal
import time
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import layerbank
from layerbank.errors import LayerbankError
from layerbank.extract import _budget, extract
from layerbank.store import copy, info, verify
from layerbank.store.places import build_index, read_index
from layerbank.store.segments import _writer
from layerbank.store.writing import writing
from tests import stores

pytestmark = pytest.mark.slow

TEXTS = stores.sentences(60)


def work(
    store,
    model,
    texts=TEXTS,
    *,
    name="data",
    backend=None,
    moment=None,
    signal_number=None,
    limit=None,
):
    """Extract in several segments. Just before or after some write, signal this process."""
    _writer.SEGMENT_BYTES, _budget._BATCH_TOKENS["cpu"] = 100_000, 100
    moments = count()

    def interrupted(function):
        def call(*arguments, **options):
            if next(moments) == moment:
                os.kill(os.getpid(), signal_number)
            return function(*arguments, **options)

        return call

    if signal_number:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for function in ("fsync", "replace", "remove", "rmdir"):
            setattr(os, function, interrupted(getattr(os, function)))
    if limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    try:
        # So that each test below meets both formats.
        with stores.in_format(
            2 if backend == "hdf5" or name == "tail" or str(store).endswith(".zip") else 1
        ):
            extract(texts, store, model, name=name, backend=backend)
    except KeyboardInterrupt:
        os._exit(130)
    except LayerbankError as error:
        os._exit(28 if "is full" in str(error) else 1)
    if moment == -1:
        Path(f"{store}.moments").write_text(str(next(moments)))


def _with_environment(environment, arguments, options):
    os.environ.update(environment)
    work(*arguments, **options)


def start(*arguments, **options):
    # Children are forked from one clean process, so each does not import torch again.
    context = multiprocessing.get_context("forkserver")
    models = (
        "bert.modeling_bert",
        "bert.tokenization_bert",
        "auto.modeling_auto",
        "auto.tokenization_auto",
    )
    own = ("tests.store.test_interruptions", "layerbank.extract._worker")
    context.set_forkserver_preload(
        [
            *own,
            *(f"transformers.models.{name}" for name in models),
            "dask",
            "pyarrow.parquet",
            "zarr",
        ]
    )
    process = context.Process(target=_with_environment, args=(dict(os.environ), arguments, options))
    process.start()
    return process


def run(*arguments, **options):
    process = start(*arguments, **options)
    process.join(240)
    return process.exitcode


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, tiny_bert):
    path = tmp_path_factory.mktemp("unbroken") / "store"
    extract(TEXTS, path, tiny_bert)
    return stores.everything(path)


def finish_and_compare(store, model, unbroken):
    """Returns the number of texts that were kept from before."""
    with writing(store) as destination:
        kept = sum(
            len(manifest.keys)
            for manifest in destination.catalog().manifests
            if manifest.kind == "text"
        )
    others = 2 * ("earlier" in destination.catalog().datasets)
    assert extract(TEXTS, store, model)["texts"].item() == len(TEXTS) - (kept - others)
    stores.assert_same(stores.everything(store, dataset="data"), unbroken, rounding=True)
    assert verify(store).empty
    files = layerbank.open(store)._catalog.files
    assert read_index(files) == build_index(files, None)
    return kept - others


@pytest.mark.parametrize(
    ("name", "backend"), [("store", "zarr"), ("store", "hdf5"), ("store.h5", None)]
)
def test_a_kill_at_any_moment_keeps_what_was_committed(
    tmp_path, tiny_bert, unbroken, name, backend
):
    seed = tmp_path / "seed" / name
    extract(["first", "second"], seed, tiny_bert, name="earlier", backend=backend)
    earlier, kept = stores.everything(seed), []

    def fresh(number):
        return shutil.copytree(seed.parent, tmp_path / str(number)) / name

    assert (
        run(fresh("count"), tiny_bert, backend=backend, moment=-1, signal_number=signal.SIGKILL)
        == 0
    )
    total = int((tmp_path / "count" / f"{name}.moments").read_text())
    # The last moments are those of packing and tidying up.
    for moment in [*range(7, total - 20, (total - 20) // 3 + 1), *range(total - 20, total - 3, 6)]:
        store = fresh(moment)
        killed = run(store, tiny_bert, backend=backend, moment=moment, signal_number=signal.SIGKILL)
        assert killed == -signal.SIGKILL
        stores.assert_same(stores.everything(store, dataset="earlier"), earlier)
        kept.append(finish_and_compare(store, tiny_bert, unbroken))
        assert [path.name for path in store.parent.iterdir()] == [name]
    assert any(0 < number < len(TEXTS) for number in kept)


@pytest.mark.parametrize("name", ["store", "store.zip"])
def test_ctrl_c_keeps_the_finished_batches(tmp_path, tiny_bert, unbroken, name):
    assert run(tmp_path / name, tiny_bert, moment=30, signal_number=signal.SIGINT) == 130
    assert info(tmp_path / name)["segments"] >= 1
    assert 0 < finish_and_compare(tmp_path / name, tiny_bert, unbroken) < len(TEXTS)


@pytest.mark.parametrize(
    ("name", "backend", "limit"),
    [("store", "zarr", 20_000), ("store", "hdf5", 50_000), ("store.h5", None, 300_000)],
)
def test_a_full_disk_is_a_clear_error_and_harms_nothing(
    tmp_path, tiny_bert, unbroken, name, backend, limit
):
    """A limit on the size of files makes the system fail a write half way, as a full disk does."""
    store = tmp_path / name
    extract(["first", "second"], store, tiny_bert, name="earlier", backend=backend)
    earlier = stores.everything(store)
    assert run(store, tiny_bert, limit=limit, backend=backend) == 28
    stores.assert_same(stores.everything(store), earlier)
    assert not list(tmp_path.rglob("*.partial"))
    assert finish_and_compare(store, tiny_bert, unbroken) == (
        len(TEXTS) if name == "store.h5" else 0
    )


@pytest.mark.parametrize("remote", [False, True])
def test_two_writers_and_a_reader_share_a_store(request, tmp_path, tiny_bert, unbroken, remote):
    store = f"{request.getfixturevalue('bucket') if remote else tmp_path}/store"
    parts = {"head": slice(0, 40), "tail": slice(20, 60)}
    writers = [start(store, tiny_bert, TEXTS[part], name=name) for name, part in parts.items()]
    seen, deadline = set(), time.monotonic() + 240
    while (
        len(seen) < 2
        and time.monotonic() < deadline
        and not any(writer.exitcode for writer in writers)
    ):
        time.sleep(0.5 if remote else 0.05)  # the reader's requests hold up the writers'
        try:
            bank = layerbank.open(store)
        except LayerbankError as error:
            assert "no store" in str(error) and not seen
            continue
        for name in bank.datasets:
            np.testing.assert_allclose(
                bank.view(dataset=name).pooled(0), unbroken["pooled"][0, parts[name]], atol=2e-3
            )
            seen.add(name)
    for writer in writers:
        writer.join(240)
    assert [writer.exitcode for writer in writers] == [0, 0] and len(seen) == 2
    assert extract(TEXTS, store, tiny_bert)["texts"].item() == 0
    copy(store, tmp_path / "local")
    stores.assert_same(
        stores.everything(tmp_path / "local", dataset="data"), unbroken, rounding=True
    )


def test_a_second_writer_of_a_single_file_is_refused(tmp_path, tiny_bert):
    with writing(tmp_path / "store.h5") as first:
        first.begin()
        with pytest.raises(LayerbankError, match="one writer"):
            extract(["a cat"], tmp_path / "store.h5", tiny_bert)


def test_a_slow_model_commits_by_the_clock_long_before_a_segment_is_full(
    tmp_path, tiny_bert, monkeypatch
):
    clock = count(step=10)  # each look at it takes ten seconds
    monkeypatch.setattr(_writer, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    monkeypatch.setitem(_budget._BATCH_TOKENS, "cpu", 1)  # one sentence a batch
    extract(TEXTS[:12], tmp_path, tiny_bert, device="cpu")
    assert [len(manifest.keys) for manifest in layerbank.open(tmp_path)._catalog.manifests] == [
        3,
        3,
        3,
        3,
    ]
