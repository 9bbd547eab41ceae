"""The install without torch, by hiding its packages from a new process."""

import configparser
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from layerbank.data.bundled import bundled_path
from layerbank.extract import extract
from layerbank.light import LEFT_OUT
from tests import stores

pytestmark = pytest.mark.slow

PROGRAM = """
import shlex, sys
from importlib.machinery import PathFinder

class Hiding(PathFinder):
    @classmethod
    def find_spec(cls, name, *arguments):
        hidden = name in ("torch", "transformers", "tokenizers", "accelerate")
        return None if hidden else super().find_spec(name, *arguments)

sys.meta_path[sys.meta_path.index(PathFinder)] = Hiding

from click.testing import CliRunner
from layerbank.cli import main
import layerbank.explore

for line in sys.argv[1:]:
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    print(result.exit_code, *result.output.split())
"""
INSTALL = [name + versions for name, versions in LEFT_OUT.items()]


def test_a_store_serves_without_torch_and_the_rest_names_the_install(
    tmp_path, tiny_bert, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    rows = pd.read_csv(bundled_path("verb-nouns"))[:120].groupby(["idiom", "label"]).head(4)
    extract(rows, "store", tiny_bert, layers=[1])
    vectors = "--features contextual"
    assert (
        stores.cli(*f"classify train store -o saved --probe mlp {vectors}".split()).exit_code == 0
    )
    working = [
        "store copy store copy.h5",
        "store verify copy.h5",
        "store export store -o pooled.npy --pooling mean --layers 1",
        "analyze shift store -o out",
        f"classify train store -o linear --probe linear {vectors}",
        "classify predict saved store -o labels.csv",
    ]
    refused = [
        f"extract idioms new -m {tiny_bert}",
        f"data check verb-nouns -m {tiny_bert}",
        f"demo -m {tiny_bert}",
        f"classify train store -o mlp --probe mlp {vectors}",
    ]
    run = subprocess.run(
        [sys.executable, "-c", PROGRAM, *working, *refused], capture_output=True, text=True
    )
    lines = run.stdout.splitlines()
    assert [line[0] for line in lines] == ["0"] * len(working) + ["1"] * len(refused), (
        run.stdout + run.stderr
    )
    for line in lines[len(working) :]:
        assert line.endswith("pip install " + " ".join(f'"{own}"' for own in INSTALL))
    assert len(pd.read_csv("labels.csv")) == len(rows) and not Path("new").exists()


def test_the_light_install_lists_all_but_what_the_plain_one_adds():
    setup = configparser.ConfigParser()
    setup.read(Path(__file__).parents[1] / "setup.cfg")
    assert set(INSTALL) < set(setup["options"]["install_requires"].split())
    listed = subprocess.check_output([sys.executable, "-m", "layerbank.light"], text=True)
    assert "zarr" in listed and not any(name in listed for name in (*LEFT_OUT, "pytest"))
