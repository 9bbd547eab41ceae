"""The `sh` and `python` blocks of each page run in order, in an empty folder, on tiny models."""

import os
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import layerbank
from docs import generate
from tests import stores, tiny

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# A folder with a hub model's name stands in for that model. Each has the real one's depth.
STAND_INS = {
    "distilbert/distilbert-base-uncased": ("distilbert", 6),
    "google-bert/bert-base-uncased": ("bert", 12),
    "distilbert/distilgpt2": ("gpt2", 6),
    "openai-community/gpt2": ("gpt2", 12),
    "EleutherAI/pythia-70m": ("gpt2", 6),
}
QUICK = ("tutorial.md", "python.md", "data.md", "contexts.md")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-ins")
    for seed, (name, (family, depth)) in enumerate(STAND_INS.items()):
        tiny.build(family, folder / name, depth=depth, seed=seed, head=True)
    return folder


@pytest.fixture
def here(models, tmp_path, monkeypatch):
    for owner in models.iterdir():
        (tmp_path / owner.name).symlink_to(owner)
    monkeypatch.chdir(tmp_path)


def text_of(page):
    return page.read_text(encoding="utf-8")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page):
    return re.findall(r"^```(sh|python|csv \S+)\n(.*?)^```", text_of(page), re.DOTALL | re.M)


def run_commands(code):
    for line in code.replace("\\\n", " ").splitlines():
        if words := shlex.split(line, comments=True):
            assert words[0] == "layerbank", line
            # For a model in a folder, `--for` needs the path too.
            if "--for" in words and "-m" not in words:
                words += ["-m", "distilbert/distilbert-base-uncased"]
            result = stores.cli(*words[1:])
            assert result.exit_code == 0, f"{line}\n{result.output}"


def run(code_blocks):
    names = {}
    for language, code in code_blocks:
        if language == "python":
            exec(code, names)
        elif language == "sh":
            run_commands(code)
        else:  # a file that the reader is told to save
            Path(language.split()[1]).write_text(code, encoding="utf-8")
    return names


def needs_sae_lens(page):
    return any("sae_lens" in code or "--sae" in code for _, code in blocks(page))


def case(page):
    marks = [] if page.name in QUICK else [pytest.mark.slow]
    if needs_sae_lens(page):
        marks = [pytest.mark.sae]
    return pytest.param(page, id=name_of(page), marks=marks)


@pytest.mark.parametrize("page", [case(page) for page in PAGES if blocks(page)])
def test_a_pages_commands_and_snippets_run(here, page):
    if needs_sae_lens(page):
        pytest.importorskip("sae_lens")
    run(blocks(page))


@pytest.mark.parametrize("backend", ["zarr", "hdf5"])
def test_the_formats_example_reads_what_layerbank_reads(tmp_path, tiny_bert, backend, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sentences = ["She hit the roof.", "We broke the ice at last."]
    layerbank.extract.extract(sentences, "uses.zarr", tiny_bert, name="uses", backend=backend)
    page = ROOT / "docs/reference/store-format.md"
    example = next(block for block in blocks(page) if block[0] == "python")
    expected = layerbank.open("uses.zarr").view().hidden(0)
    np.testing.assert_array_equal(run([example])["hidden"], expected)


def links(page):
    return re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", text_of(page))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", text_of(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in links(page):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_links_to_every_page():
    linked = {os.path.normpath(ROOT / path) for path, _ in links(ROOT / "README.md")}
    assert [name_of(page) for page in PAGES[1:] if str(page) not in linked] == []


def test_source_files_that_the_pages_name_exist():
    files = [
        f"/{name_of(path)}"
        for folder in ("layerbank", "tests", "benchmarks", "docs")
        for path in (ROOT / folder).rglob("*.py")
    ]
    for page in PAGES:
        for named in re.findall(r"[\w/]+\.py\b", text_of(page)):
            assert any(file.endswith(f"/{named}") for file in files), f"{name_of(page)}: {named}"


def test_the_generated_reference_is_current():
    stale = [name_of(page) for page, text in generate.pages().items() if text_of(page) != text]
    assert stale == [], "Run `python -m docs.generate`."
