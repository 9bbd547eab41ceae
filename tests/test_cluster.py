"""Real schedulers and worker processes, on loopback."""

import os
import signal
import subprocess
import sys
import threading
import time

import pandas as pd
import pytest
from distributed import Client

import layerbank
from layerbank.cluster import connect
from layerbank.errors import LayerbankError
from layerbank.extract import _job, extract
from tests import stores, tiny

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
def scheduler(tmp_path):
    """`dask scheduler` and two `dask worker` processes, as a user would start them."""
    dask, file = [sys.executable, "-m", "dask"], str(tmp_path / "scheduler.json")
    loopback = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        file,
    ]
    commands = [["scheduler", "--port", "0"], *[["worker", "--nthreads", "1", "--no-nanny"]] * 2]
    processes = [
        subprocess.Popen(dask + own + loopback, stderr=subprocess.DEVNULL, cwd=tmp_path) for own in commands
    ]
    try:
        with Client(scheduler_file=file, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            address = client.scheduler.address
        yield address, processes[1]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_scheduler_gives_one_processes_results_though_a_worker_is_killed(
    scheduler, alone, tiny_bert, tmp_path, monkeypatch
):
    (address, victim), store, at_kill = scheduler, tmp_path / "store", []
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
    there, here = layerbank.analyze.similarity(store, scheduler=address), layerbank.analyze.similarity(alone)
    pd.testing.assert_frame_equal(
        there[["layer", "pair", "baseline"]], here[["layer", "pair", "baseline"]], atol=1e-4
    )


def test_a_list_of_devices_starts_a_worker_for_each_and_leaves_the_environment(alone, tiny_bert, tmp_path):
    before = dict(os.environ)
    extract(ROWS, tmp_path / "store.zip", tiny_bert, device="cpu,cpu", surprisal=True)
    tiny.assert_surprisal(tmp_path / "store.zip", tiny_bert, [row["sentence"] for row in ROWS[:3]])
    assert dict(os.environ) == before
    assert layerbank.store.info(tmp_path / "store.zip")["segments"] >= 7
    stores.assert_same(stores.everything(tmp_path / "store.zip"), stores.everything(alone), rounding=True)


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
