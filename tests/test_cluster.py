"""Real schedulers and worker processes, on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from itertools import count

import pandas as pd
import pytest
from distributed import Client
from werkzeug.serving import make_server
from werkzeug.utils import send_from_directory
from werkzeug.wrappers import Response

import layerbank
from layerbank.analyze import similarity
from layerbank.cluster import connect
from layerbank.errors import LayerbankError
from layerbank.extract import _job, extract
from tests import stores, tiny

pytestmark = pytest.mark.slow

WORKER = rf"The worker at tcp://127.0.0.1:\d+ on {socket.gethostname()}: .*"
ROWS = [
    {"sentence": sentence, "paraphrase": paraphrase}
    for sentence, paraphrase in zip(stores.sentences(60), stores.sentences(60, seed=1), strict=True)
]


@pytest.fixture(scope="module")
def alone(tmp_path_factory, tiny_bert):
    path = tmp_path_factory.mktemp("alone")
    extract(ROWS, path, tiny_bert)
    return path


@pytest.fixture
def start(tmp_path):
    """Starts `dask scheduler` and `dask worker` as a user would. Returns address and processes.

    Like other machines, they see the files of `theirs` at the path `ours`.
    """
    ours, theirs, file, processes = (
        tmp_path / "ours",
        tmp_path / "theirs",
        tmp_path / "scheduler.json",
        [],
    )
    ours.mkdir(), theirs.mkdir()
    elsewhere = ["unshare", "-rm", "sh", "-c", 'mount --bind theirs ours && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*elsewhere, "true"], cwd=tmp_path).returncode:
        pytest.skip("there are no mount namespaces")
    loopback = (
        "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0 --scheduler-file".split()
    )

    def start(workers):
        for role in ["scheduler --port 0", *["worker --nthreads 1 --no-nanny"] * workers]:
            command = [*elsewhere, sys.executable, "-m", "dask", *role.split(), *loopback, file]
            processes.append(subprocess.Popen(command, stderr=subprocess.DEVNULL, cwd=tmp_path))
        with Client(scheduler_file=str(file), timeout=120, set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=120)
            return client.scheduler.address, processes

    yield start
    for process in processes:
        process.kill()
        process.wait()


def test_workers_write_only_to_the_clients_store_and_outlast_one_that_is_killed(
    start, alone, tiny_bert, tmp_path, monkeypatch
):
    (address, (_, victim, _)), ours, theirs = (
        start(workers=2),
        tmp_path / "ours",
        tmp_path / "theirs",
    )
    with pytest.raises(LayerbankError, match=WORKER + "cannot see the store at .*ours/store"):
        extract(ROWS, ours / "store", tiny_bert, scheduler=address)
    shutil.copytree(ours / "store", theirs / "store")
    before = stores.snapshot(theirs)
    with pytest.raises(LayerbankError, match=WORKER + "another copy of the store at .*ours/store"):
        extract(ROWS, ours / "store", tiny_bert, scheduler=address)
    assert stores.snapshot(theirs) == before and not list(ours.rglob("*.partial"))

    store, at_kill = tmp_path / "store", []
    monkeypatch.setattr(_job, "_TASKS_PER_WORKER", 12)

    def kill_in_mid_run():
        deadline = time.monotonic() + 200
        while len(list(store.glob("manifests/*.json"))) < 3 and time.monotonic() < deadline:
            time.sleep(0.005)
        victim.send_signal(signal.SIGKILL)
        at_kill.append(len(list(store.glob("manifests/*.json"))))

    killer = threading.Thread(target=kill_in_mid_run)
    killer.start()
    extract(ROWS, store, tiny_bert, scheduler=address, backend="hdf5")
    killer.join()
    assert 3 <= at_kill[0] < len(list(store.glob("manifests/*.json")))
    stores.assert_same(stores.everything(store), stores.everything(alone), rounding=True)


def test_what_a_reading_cluster_lacks_is_one_error_and_the_cluster_lives_on(
    start, alone, tmp_path, monkeypatch
):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("layerbank.cluster._CONNECT_SECONDS", 2)
    address, (scheduler, worker) = start(workers=1)
    ours, theirs = tmp_path / "ours" / "store", tmp_path / "theirs" / "store"
    shutil.copytree(alone, ours)
    with pytest.raises(LayerbankError, match=WORKER + "ours/store"):
        similarity(ours, scheduler=address)
    stores.handmade(theirs, {"sentence": ["a cat"]})
    with pytest.raises(LayerbankError, match=WORKER + "ours/store.* another copy"):
        similarity(ours, scheduler=address)

    def serve(environ, start_response):
        """The worker's first two requests meet a 503."""
        if environ["PATH_INFO"] == "/layerbank.json" and next(openings) in (1, 2):
            return Response(status=503)(environ, start_response)
        return send_from_directory(alone, environ["PATH_INFO"].lstrip("/"), environ)(
            environ, start_response
        )

    openings, server = count(), make_server("127.0.0.1", 0, serve, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    there = similarity(f"http://127.0.0.1:{server.server_port}", scheduler=address)
    server.shutdown()
    pd.testing.assert_frame_equal(there, similarity(alone), atol=1e-5)
    assert next(openings) > 3 and worker.poll() is None

    with (
        pytest.raises(LayerbankError, match=r"scheduler at .* stopped answering"),
        connect(scheduler=address) as cluster,
    ):
        cluster.map(os.kill, [(scheduler.pid, signal.SIGKILL)])
        cluster.map(time.sleep, [(60,)])


def test_a_list_of_devices_starts_a_worker_for_each_and_leaves_the_environment(
    alone, tiny_bert, tmp_path
):
    before = dict(os.environ)
    extract(ROWS, tmp_path / "store.zip", tiny_bert, device="cpu,cpu", surprisal=True)
    tiny.assert_surprisal(tmp_path / "store.zip", tiny_bert, [row["sentence"] for row in ROWS[:3]])
    assert dict(os.environ) == before
    assert layerbank.store.info(tmp_path / "store.zip")["segments"] >= 7
    stores.assert_same(
        stores.everything(tmp_path / "store.zip"), stores.everything(alone), rounding=True
    )


def test_an_absent_scheduler_is_one_sentence(monkeypatch):
    monkeypatch.setattr("layerbank.cluster._CONNECT_SECONDS", 0.2)
    with (
        pytest.raises(LayerbankError, match="No Dask scheduler answers"),
        connect(scheduler="tcp://127.0.0.1:1"),
    ):
        pass


def test_a_script_without_a_main_guard_is_told_so(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("from layerbank.cluster import connect\nwith connect(workers=1):\n    pass\n")
    run = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    last = [line for line in run.stderr.splitlines() if line.startswith("layerbank.errors")][-1]
    assert run.returncode == 1 and 'if __name__ == "__main__":' in last
