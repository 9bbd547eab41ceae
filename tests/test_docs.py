"""The `sh` and `python` blocks of each page run in order, on a tiny model."""

import importlib
import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import layerbank
from layerbank.data.bundled import bundled_path
from layerbank.extract import extract
from tests import stores

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MODEL = "google-bert/bert-base-uncased"


@pytest.fixture(scope="module")
def prepared(tmp_path_factory, tiny_bert, tiny_bert_b, tiny_gpt2, pairs_csv):
    """The pages' files. A folder with a hub model's name stands in for that model."""
    folder = tmp_path_factory.mktemp("docs")
    shutil.copytree(tiny_bert, folder / MODEL)
    shutil.copytree(tiny_bert_b, folder / "distilbert/distilbert-base-uncased")
    for name in ("distilbert/distilgpt2", "openai-community/gpt2", "EleutherAI/pythia-70m"):
        shutil.copytree(tiny_gpt2, folder / name)
    shutil.copy(pairs_csv, folder / "pairs.csv")
    labelled = pd.read_csv(bundled_path("verb-nouns"))
    labelled[:120].groupby(["idiom", "label"]).head(4).to_csv(folder / "labelled.csv", index=False)
    extract(folder / "pairs.csv", folder / "features.zarr", folder / MODEL, pad_states=True)
    extract(folder / "labelled.csv", folder / "features.zarr", folder / MODEL)
    return folder


@pytest.fixture
def here(prepared, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(prepared, tmp_path / "user"))


def blocks(page):
    return re.findall(
        r"^```(sh|python|csv \S+)\n(.*?)^```",
        page.read_text(encoding="utf-8"),
        re.DOTALL | re.MULTILINE,
    )


def run(page):
    names = {}
    for language, code in blocks(page):
        if language == "python":
            exec(code, names)
            continue
        if language.startswith("csv"):  # a file that the reader is told to save
            Path(language.split()[1]).write_text(code, encoding="utf-8")
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if words := shlex.split(line, comments=True):
                assert words[0] == "layerbank", line
                result = stores.cli(*words[1:])
                assert result.exit_code == 0, f"{line}\n{result.output}"
    return names


def case(page):
    starts_workers = page.name == "clusters.md"
    return pytest.param(page, id=page.name, marks=[pytest.mark.slow] if starts_workers else [])


@pytest.mark.parametrize("page", [case(page) for page in PAGES if blocks(page)])
def test_a_pages_commands_and_snippets_run(here, page):
    run(page)


@pytest.mark.parametrize("backend", ["zarr", "hdf5"])
def test_the_formats_example_reads_what_layerbank_reads(here, backend):
    os.rename("features.zarr", "source")
    layerbank.store.copy("source", "features.zarr", backend=backend)
    expected = layerbank.open("source").view(dataset="pairs").hidden(0)
    np.testing.assert_array_equal(run(ROOT / "docs/reference/store-format.md")["hidden"], expected)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", page.read_text(encoding="utf-8")
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_api_page_names_everything_public():
    page = (ROOT / "docs/reference/python.md").read_text(encoding="utf-8")
    for package in (
        "data",
        "extract",
        "store",
        "analyze",
        "classify",
        "report",
        "explore",
        "errors",
    ):
        (line,) = [
            line for line in page.splitlines() if line.startswith(f"| `layerbank.{package}`")
        ]
        assert set(re.findall(r"`(\w+)`", line)) == set(
            importlib.import_module(f"layerbank.{package}").__all__
        )
    assert [
        name for name in vars(layerbank.store.View) if name[0] != "_" and f"`{name}" not in page
    ] == []
