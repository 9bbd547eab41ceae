"""Each command that deletes is run with an I/O error at one file operation after another.

By default each listing fails, and the last of every other kind of operation in a folder or on the
index. LAYERBANK_EVERY_FAULT=1 fails all of them, in every kind of store.
"""

import asyncio
import builtins
import errno
import os
import re
import shutil
import sys
from contextlib import contextmanager, suppress
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import s3fs

import layerbank
from layerbank.errors import DamagedStoreError, LayerbankError
from layerbank.extract import extract
from layerbank.store import _erase, copy, derive, export, remove, verify
from layerbank.store.places import Location, _files, _remote, update_index
from tests import stores

pytestmark = pytest.mark.slow

COMMANDS = {
    "repair": lambda store: verify(store, repair=True),
    "abandoned": lambda store: remove(store, abandoned=True),
    "model": lambda store: remove(store, models=["tiny-bert_b"]),
    "dataset": lambda store: remove(store, datasets=["spare"]),
    "compact": lambda store: copy(store, store),
}
CASES = [("hdf5", command) for command in COMMANDS] + [
    ("s3", "repair"),
    ("s3", "abandoned"),
    ("s3", "compact"),
]
MINE = {"name": "mine", "unit": "text", "dataset": "kept"}
ON_SITES = {
    "site": lambda store: remove(store, sites="mine"),
    "replace": lambda store: derive(store, lambda vectors, _: -vectors, replace=True, **MINE),
}
COMMANDS |= ON_SITES
CASES += [("hdf5", command) for command in ON_SITES]
CASES += [("zarr", "repair"), ("zarr", "abandoned"), ("store.zip", "repair"), ("store.h5", "model")]
if os.environ.get("LAYERBANK_EVERY_FAULT"):
    CASES = list(product(["zarr", "hdf5", "store.zip", "store.h5", "s3"], COMMANDS))
LIGHT = {"attention": False, "tokens": False, "layers": [1]}


class Faults:
    def __init__(self):
        self.seen, self.failing, self.in_index = [], None, False

    def indexing(self, files):
        self.in_index = True
        update_index(files)
        self.in_index = False

    def meet(self, *operation):
        operation = ("index", operation[0]) if self.in_index else operation
        self.seen.append(re.sub(r"[0-9a-f]{32}|[0-9a-f]{16}\.partial", "", repr(operation)))
        if len(self.seen) - 1 == self.failing:
            raise OSError(errno.EIO, "Injected")

    def moments(self):
        if os.environ.get("LAYERBANK_EVERY_FAULT"):
            return range(len(self.seen))
        last = {operation: moment for moment, operation in enumerate(self.seen)}
        return [
            n
            for n, own in enumerate(self.seen)
            if n == last[own] or re.match(r"..(list|scandir)", own)
        ]


@contextmanager
def on_disk(faults, root):
    def unreliable(function):
        def call(target, *arguments, **options):
            name = str(getattr(target, "name", target) if hasattr(target, "read") else target)
            if name.startswith(str(root)) or isinstance(target, int) or options.get("dir_fd"):
                caller = sys._getframe(2 if function.__name__ == "stat" else 1).f_code.co_name
                folder = re.search(
                    "manifests|segments|datasets|tables|layerbank.json|$", name
                ).group()
                faults.meet(function.__name__, caller, "" if caller == "is_link" else folder)
            return function(target, *arguments, **options)

        return call

    names = "pread stat lstat listdir scandir open fsync replace remove unlink mkdir rmdir".split()
    places = [(builtins, "open"), (_files, "read_ranges")]
    with pytest.MonkeyPatch.context() as patch:
        for module, name in places + [(os, name) for name in names]:
            patch.setattr(module, name, unreliable(getattr(module, name)))
        yield


def remember_answers(monkeypatch):
    """Spares the server each read that it has answered for the same objects: most of them."""
    call, iterate, objects, answers = s3fs.S3FileSystem._call_s3, s3fs.S3FileSystem._iterdir, {}, {}

    async def remembered(request, prefix, ask):
        key = (
            repr(request),
            frozenset(item for item in objects.items() if item[0].startswith(prefix)),
        )
        if key not in answers:
            try:
                answers[key] = await ask()
            except FileNotFoundError:
                answers[key] = None
        if answers[key] is None:
            raise FileNotFoundError(prefix)
        return answers[key]

    async def calling(self, method, *arguments, **options):
        async def ask():
            answer = await call(self, method, *arguments, **options)
            return answer, await answer["Body"].read() if "Body" in answer else None

        if method.startswith(("get", "head", "list")):
            answer, data = await remembered(
                (method, options), options.get("Key") or options["Prefix"], ask
            )
            return answer | {
                "Body": SimpleNamespace(read=lambda: asyncio.sleep(0, data), close=lambda: None)
            }
        if method == "delete_object":
            objects.pop(options["Key"], None)
        elif objects.get(options["Key"]) == options["Body"]:
            return {}
        else:
            objects[options["Key"]] = options["Body"]
        return await call(self, method, *arguments, **options)

    async def listing(self, *arguments, **options):
        async def ask():
            return [entry async for entry in iterate(self, *arguments, **options)]

        for entry in await remembered((arguments, options), options["prefix"], ask):
            yield dict(entry)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", calling)
    monkeypatch.setattr(s3fs.S3FileSystem, "_iterdir", listing)


@contextmanager
def on_s3(faults, root):
    call = s3fs.S3FileSystem._call_s3

    async def unreliable(self, method, *arguments, **options):
        faults.meet(method, options.get("Key", "").split("/")[:2])
        return await call(self, method, *arguments, **options)

    def listing(self, *arguments, **options):
        faults.meet("list", options.get("prefix"))
        return iterate(self, *arguments, **options)

    iterate = s3fs.S3FileSystem._iterdir
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(s3fs.S3FileSystem, "_call_s3", unreliable)
        patch.setattr(s3fs.S3FileSystem, "_iterdir", listing)
        patch.setattr(_remote, "_ATTEMPTS", 1)  # or else a second attempt would hide the error
        yield


@pytest.fixture(scope="module")
def seeds(tmp_path_factory, tiny_bert, tiny_bert_b):
    """A store in each back end, with something for each command to delete and to keep."""
    made = {}
    for backend in ("zarr", "hdf5"):
        store = made[backend] = tmp_path_factory.mktemp("seed") / "store"
        with stores.in_format(2 if backend == "hdf5" else 1):
            extract(["a cat"], store, tiny_bert, name="kept", backend=backend, **LIGHT)
        extract(["a roof"], store, [tiny_bert, tiny_bert_b], name="spare", **LIGHT)
        (store / "segments" / f"{'a' * 32}.h5").write_text("abandoned")
    return made


def contents(store):
    files = Location.parse(store).files()
    return files.read(list(files.list()))


@pytest.mark.parametrize(("place", "command"), CASES)
def test_an_error_never_deletes_what_a_clean_run_keeps(
    request, seeds, tmp_path, monkeypatch, place, command
):
    monkeypatch.setattr(_erase, "ABANDONED_SECONDS", -60)
    monkeypatch.setattr(os, "fsync", lambda handle: None)  # only for speed
    seed = seeds["zarr" if place in ("zarr", "store.zip") else "hdf5"]
    if command in ON_SITES:
        seed = shutil.copytree(seed, tmp_path / "seed")
        derive(seed, lambda vectors, _: vectors, **MINE)
    right, start = layerbank.open(seed).view(None, "kept").pooled(1), contents(seed)
    if command == "repair":
        start[f"pins/{'a' * 32}.json"] = b"damaged"
    root = request.getfixturevalue("bucket") if place == "s3" else tmp_path / "root"
    remember_answers(monkeypatch)
    store = f"{root}/{place if '.' in place else 'store'}"
    if "." in place:
        for path, data in start.items():
            _files.Folder(f"{store}.staging").write(path, data)
        with layerbank.store.writing.writing(store) as destination:
            destination.finish()
        packed, start = (root / place).read_bytes(), contents(store)

    def run(failing, present):
        if "." in place:
            shutil.rmtree(f"{store}.staging", ignore_errors=True)
            (root / place).write_bytes(packed)
        else:
            files = Location.parse(store).folder()
            for path in present.keys() - start.keys():
                files.delete(path)
            for path in start.keys() - present.keys() | {"index.json"}:
                files.write(path, start[path])
        faults = Faults()
        faults.failing = failing
        monkeypatch.setattr("layerbank.store.writing.update_index", faults.indexing)
        with (on_s3 if place == "s3" else on_disk)(faults, root):
            try:
                COMMANDS[command](store)
            except (OSError, LayerbankError) as error:
                assert failing is not None and not isinstance(error, DamagedStoreError), (
                    faults.seen[-1]
                )
        return faults, Location.parse(store).files().list()

    clean, present = run(None, {})
    kept = start.keys() & present.keys()
    assert kept < start.keys() or (command == "abandoned" and "." in place)
    for moment in clean.moments():
        _, present = run(moment, present)
        assert kept <= present.keys(), clean.seen[moment]
        if command == "compact" and present.keys() != start.keys():
            np.testing.assert_array_equal(layerbank.open(store).view(None, "kept").pooled(1), right)
            assert layerbank.open(store).view("tiny-bert", "spare").pooled(1).any()


def test_an_error_never_lets_an_export_replace_a_store(seeds, tmp_path):
    copy(seeds["hdf5"], tmp_path / "store.h5")
    for failing in range(12):
        faults = Faults()
        faults.failing = failing
        with on_disk(faults, tmp_path), suppress(OSError):
            assert layerbank.store._export._is_store(tmp_path / "store.h5")
    with pytest.raises(LayerbankError, match="is a store"):
        export(seeds["hdf5"], tmp_path / "store.h5", dataset="kept")


FAILING_AT_ONCE = """
import io
from layerbank.store.places import Blob
from layerbank.store.places.hdf5 import creating, reading

def fail(*_):
    raise OSError(5, "Injected")

class Broken(io.BytesIO):
    seek = fail

for opening in (lambda: reading(Blob("store.h5", 4096, fail)), lambda: creating(Broken())):
    try:
        with opening():
            pass
    except OSError as error:
        print(error.strerror)
"""


def test_an_error_as_an_hdf5_file_opens_does_not_crash_the_process_at_exit():
    result = stores.python(FAILING_AT_ONCE)
    assert (result.returncode, result.stdout.split()) == (0, ["Injected"] * 2)
