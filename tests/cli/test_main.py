import click
import pandas as pd
import pytest

import layerbank
from layerbank.cli import main
from tests import stores

LIGHT = """
import sys
from layerbank.cli import main
for command in ("", "extract", "store copy", "data check"):
    main([*command.split(), "--help"], standalone_mode=False)
assert not {"numpy", "pandas", "torch", "dask", "rich"} & set(sys.modules)
for command in ("analyze all", "classify evaluate"):  # these come from records, which need NumPy
    main([*command.split(), "--help"], standalone_mode=False)
assert not {"scipy.stats", "sklearn", "matplotlib", "dask", "torch"} & set(sys.modules)
"""


def test_help_imports_nothing_heavy():
    result = stores.python(LIGHT)
    assert result.returncode == 0, result.stderr


def test_the_list_of_commands_gives_each_ones_own_summary():
    listed, context = " ".join(stores.cli("--help").stdout.split()), click.Context(main)
    for name in main.list_commands(context):
        assert f"{name} {main.get_command(context, name).get_short_help_str(200)}" in listed


def test_version():
    assert stores.cli("--version").stdout == f"layerbank {layerbank.__version__}\n"


@pytest.mark.parametrize(
    ("option", "message"),
    [
        (["--layers", "3-1"], "0,8-12"),
        (["--where", "EN"], "COLUMN=A,B"),
        (["-m", "./nowhere"], "config.json"),
    ],
)
def test_a_mistake_is_a_sentence_on_stderr(tmp_path, pairs_csv, tiny_bert, option, message):
    result = stores.cli("extract", pairs_csv, tmp_path / "store", "-m", tiny_bert, *option)
    assert result.exit_code and message in result.stderr and not result.stdout
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("family", "pooling"), [("bert_b", "mean"), ("gpt2", "content")])
@pytest.mark.slow
def test_the_demo_ends_with_its_findings_and_the_report(request, tmp_path, family, pooling):
    result = stores.cli("demo", "-o", tmp_path, "-m", request.getfixturevalue(f"tiny_{family}"))
    lines = result.stdout.strip().splitlines()
    assert "model-written" in lines[0] and len(lines) <= 24
    assert [line.split()[1] for line in lines if line.startswith("- ")] == [
        "Ranking",
        "Words",
        "Shift",
        "Classifying",
    ]
    scores = pd.read_csv(tmp_path / "classify.csv").set_index("probe")["accuracy"]
    for probe in ("linear", "majority"):
        assert f"{scores[[probe]].max():.3f}" in result.stdout
    assert lines[-2].endswith(str(tmp_path / "report.html"))
    assert lines[-1].endswith(f"layerbank explore {tmp_path / 'features.zarr'}")
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("model-written") == 2
    ranking = pd.read_csv(tmp_path / "ranking.csv")
    assert set(zip(ranking["n"], ranking["pooling"], strict=True)) == {(838, pooling)}
    assert set(scores.index) == {"majority", "linear"}
    assert all(
        (tmp_path / f"{name}.pdf").exists()
        for name in ("similarity", "ranking", "words", "attention")
    )


def test_a_users_dataset_with_a_bundled_name_is_not_called_model_written(
    tmp_path, pairs_csv, tiny_bert
):
    stores.cli("extract", pairs_csv, tmp_path / "store", "-m", tiny_bert, "--name", "idioms")
    assert stores.cli("analyze", "words", tmp_path / "store", "-o", tmp_path).exit_code == 0
    assert "model-written" not in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_ctrl_c_says_that_a_rerun_goes_on_and_it_does(tmp_path, tiny_bert, monkeypatch):
    from layerbank.extract import _forward

    compute, done, data = _forward.Forward._compute, [], tmp_path / "texts.txt"
    data.write_text("\n".join(stores.sentences(30)))

    def interrupted(model, batch):
        if done:
            raise KeyboardInterrupt
        done.extend(batch.inputs.keys)
        return compute(model, batch)

    with monkeypatch.context() as patch:
        patch.setattr(_forward.Forward, "_compute", interrupted)
        result = stores.cli("extract", data, tmp_path / "store", "-m", tiny_bert)
    assert result.exit_code == 130 and "run the same command again to go on" in result.stderr
    assert (
        f"computed {30 - len(done)} texts"
        in stores.cli("extract", data, tmp_path / "store", "-m", tiny_bert).stdout
    )


def test_the_help_of_extract_begins_with_the_few_options_that_a_newcomer_needs():
    context = click.Context(main)
    command = main.get_command(context, "extract")
    first, *others = command.sections(context).values()
    flags = ["--model", "--column", "--tokens", "--attention", "--dry-run", "--help"]
    assert [option.opts[-1] for option in first] == flags
    text = stores.cli("extract", "--help").stdout
    assert text.index("To begin:") < text.index("--dry-run") < text.index("More to store:")
    assert all(option.opts[-1] in text for section in others for option in section)
