import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import layerbank
from layerbank import analyze, results
from layerbank.analyze import _concat
from layerbank.cli import main
from layerbank.errors import LayerbankError, MissingFeatureError
from tests.analyze import direct


def test_all_runs_what_each_model_allows_and_says_what_not(
    bank, tiny_bert, tiny_bert_b, caplog, monkeypatch
):
    caplog.set_level("INFO", "layerbank")
    layers, measure = [], _concat.concat_scores
    monkeypatch.setattr(
        _concat, "concat_scores", lambda *task: layers.append(task[1]) or measure(*task)
    )
    tables = analyze.all(bank, dataset="pairs", pooling="concat")
    assert list(tables) == ["similarity", "ranking", "words", "attention"]
    assert "Left out `layers`. pooling= must be one of" in caplog.text
    assert tables["words"]["standardize"].all() and not tables["ranking"]["standardize"].any()
    assert len(layers) == 4 + 3  # once for both tables
    assert tables["words"]["model"].nunique() == 3
    assert "Left out `similarity` for one model" in caplog.text
    assert "right columns for `contrast`, `relatedness`, `shift`, `preference`." in caplog.text
    assert "Left out `contrast`" not in caplog.text
    alone = analyze.ranking(
        bank, dataset="pairs", pooling="concat", models=[tiny_bert, tiny_bert_b]
    )
    pd.testing.assert_frame_equal(tables["ranking"], alone)


def test_all_leaves_out_only_the_model_that_lacks_a_site(
    pairs, tiny_bert, tiny_bert_b, tmp_path, caplog
):
    light = {"tokens": False, "attention": False, "layers": [1]}
    layerbank.extract.extract(pairs, tmp_path / "store", tiny_bert, sites="heads", **light)
    layerbank.extract.extract(pairs, tmp_path / "store", tiny_bert_b, **light)
    alone = analyze.words(tmp_path / "store", models=tiny_bert, site="heads")
    pd.testing.assert_frame_equal(analyze.all(tmp_path / "store", site="heads")["words"], alone)
    assert "Left out `words` for one model" in caplog.text and "--site heads" in caplog.text


def test_a_light_store_serves_what_it_can_and_names_the_command_for_the_rest(
    pairs, tiny_bert, tmp_path, caplog
):
    layerbank.extract.extract(
        pairs, tmp_path / "store", [tiny_bert], tokens=False, attention=False, layers=[0, 2]
    )
    tables = analyze.all(tmp_path / "store")
    assert list(tables) == ["similarity", "ranking", "words", "layers"]
    assert tables["words"]["layer"].tolist() == [0, 2]
    assert "Left out `attention`. The store lacks the attention feature" in caplog.text
    with pytest.raises(MissingFeatureError, match="--pad-states"):
        analyze.ranking(tmp_path / "store", pooling="concat", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("family", ["roberta", "t5", "llama"])
def test_other_families_equal_a_direct_computation(pairs, request, tmp_path, family):
    model, causal = request.getfixturevalue(f"tiny_{family}"), family == "llama"
    pooling = "last" if causal else "concat"
    layerbank.extract.extract(
        pairs.head(4), tmp_path / "s", [model], dtype="float32", pad_states=not causal
    )
    tables = analyze.all(tmp_path / "s", pooling=pooling, standardize=False)
    last = {name: table.iloc[-1] for name, table in tables.items()}
    table = layerbank.open(tmp_path / "s").view().table
    pair, baseline, rank = direct.pair_scores(model, table, 3, pooling).mean(axis=1)
    direct.assert_line(last["similarity"], {"pair": pair, "baseline": baseline})
    direct.assert_line(last["ranking"], {"mean_rank": rank})
    received = [
        direct.attention(model, row.sentence, row.spans, 3, causal) for row in table.itertuples()
    ]
    raw, relative = np.mean([values[:2] for values in received], axis=(0, 2))
    direct.assert_line(last["attention"], {"idiom": raw, "idiom_relative": relative})


def test_all_fails_if_nothing_can_run(tiny_bert, tmp_path):
    layerbank.extract.extract(["Just one."], tmp_path / "store", [tiny_bert])
    with pytest.raises(LayerbankError, match="No analysis can run"):
        analyze.all(tmp_path / "store")


def test_one_folder_collects_runs_and_a_repeat_replaces_its_own(
    bank, tiny_bert, tiny_gpt2, tmp_path
):
    runs = [
        {"models": [tiny_bert]},
        {"models": [tiny_gpt2]},
        {"models": [tiny_bert], "pooling": "last"},
        {"models": [tiny_bert], "where": {"half": "a"}},
    ]
    tables = [
        analyze.similarity(bank, dataset="pairs", out=tmp_path, **run) for run in [*runs, runs[0]]
    ]
    saved = results.load(tmp_path, "similarity")
    pd.testing.assert_frame_equal(saved, pd.concat(tables[:4], ignore_index=True))
    assert len(results.load(tmp_path, "similarity_rows")) == saved["n"].sum()
    assert saved["where"].iloc[-1] == "half=a"
    record = results.runs(tmp_path, "similarity")[-1]
    view = bank.view(tiny_bert, "pairs")
    assert (record["dataset"]["hash"], record["models"][0]["id"]) == (
        view.dataset_hash,
        view.info.id,
    )


def test_an_edited_dataset_or_a_namesake_model_needs_another_out(
    pairs, tiny_bert, tiny_bert_b, tmp_path
):
    model, out = shutil.copytree(tiny_bert, tmp_path / "model"), tmp_path / "out"

    def stored(name, table):
        layerbank.extract.extract(table, tmp_path / name, [model], name="pairs", masked=False)
        return tmp_path / name

    analyze.similarity(stored("first", pairs.head(4)), out=out)
    analyze.ranking(stored("same", pairs.head(4)), out=out)
    before = {path.name: path.read_bytes() for path in out.iterdir()}
    with pytest.raises(LayerbankError, match="another version of the dataset 'pairs'"):
        analyze.words(stored("edited", pairs.head(3)), out=out)
    shutil.copytree(tiny_bert_b, model, dirs_exist_ok=True)
    with pytest.raises(LayerbankError, match="another model labelled"):
        analyze.all(stored("retrained", pairs.head(4)), out=out)
    assert {path.name: path.read_bytes() for path in out.iterdir()} == before


@pytest.mark.slow
def test_workers_on_an_hdf5_store_give_the_numbers_of_one_process(
    bank, pairs, uses, tiny_bert, tmp_path
):
    store = tmp_path / "features.h5"
    layerbank.extract.extract(
        pairs, store, [tiny_bert], name="pairs", dtype="float32", pad_states=True
    )
    layerbank.extract.extract(uses, store, [tiny_bert], name="uses", dtype="float32")
    runs = [{"dataset": "pairs", "pooling": "concat"}, {"dataset": "pairs"}, {"dataset": "uses"}]
    expected = [analyze.all(bank, models=[tiny_bert], **run) for run in runs]
    with layerbank.cluster.connect(workers=2):
        found = [analyze.all(store, **run) for run in runs]
    for ours, theirs in zip(found, expected, strict=True):
        assert list(ours) == list(theirs)
        for name in ours:
            pd.testing.assert_frame_equal(ours[name], theirs[name], atol=1e-5, rtol=1e-3)


def test_the_command_needs_neither_torch_nor_transformers(bank, tmp_path):
    script = (
        "import sys; absent = ['torch', 'transformers', 'scipy.stats', 'sklearn'];"
        "sys.modules.update(dict.fromkeys(absent));"
        "from layerbank.cli import main; main()"
    )
    arguments = ["analyze", "all", bank.location, "--dataset", "uses", "-o", tmp_path]
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("Words (uses, standardised)")
    assert done.stdout.endswith(f"Report: {tmp_path / 'report.html'}\n")
    assert "right columns for `similarity`, `ranking`" in done.stderr
    for name in ("words", "attention", "attention_heads", "shift", "layers"):
        assert all((tmp_path / f"{name}.{end}").exists() for end in ("csv", "json", "png", "pdf"))


def test_a_mistake_on_the_command_line_is_one_message(bank, tmp_path):
    done = CliRunner().invoke(
        main, ["analyze", "ranking", bank.location, "--dataset", "uses", "-o", str(tmp_path)]
    )
    assert done.exit_code == 1
    assert done.stderr.startswith("Error: The dataset 'uses' has no paraphrases")


def test_a_view_gives_the_model_the_dataset_and_the_rows(bank, tiny_bert, tmp_path):
    view = bank.view(tiny_bert, "pairs")
    halves = [view.take(range(start, 12, 2)) for start in (0, 1)]
    for half, name in zip(halves, "ab", strict=True):
        expected = analyze.all(bank, models=tiny_bert, dataset="pairs", where={"half": name})
        for analysis, table in analyze.all(half, out=tmp_path).items():
            pd.testing.assert_frame_equal(
                table.drop(columns="where"), expected[analysis].drop(columns="where")
            )
    assert results.load(tmp_path, "similarity")["where"].nunique() == 2
    with pytest.raises(LayerbankError, match="with_column"):
        analyze.layers(view.with_column("paraphrase"))


def test_chosen_layers_are_a_family_of_their_own(bank, tiny_bert):
    options = {"models": tiny_bert, "dataset": "pairs"}
    whole = analyze.words(bank, **options)
    chosen = analyze.words(bank, layers="0,2-3", **options)
    assert chosen["layer"].tolist() == [0, 2, 3]
    np.testing.assert_array_equal(chosen["p_clustered"], whole["p_clustered"][[0, 2, 3]])
    np.testing.assert_allclose(chosen["p_clustered_holm"], direct.holm(chosen["p_clustered"]))
    with pytest.raises(LayerbankError, match="no model has layer 12"):
        analyze.words(bank, layers="12", **options)


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ({"layers": 2}, "layers= must be text or a list"),
        ({"workers": "2"}, "workers= must be a whole number"),
        ({"standardize": "no"}, "standardize= must be True or False"),
        ({"models": [1]}, "models= must be text or a path"),
        ({"out": 3}, "out= must be text or a path"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(bank, argument, cause):
    with pytest.raises(LayerbankError, match=cause):
        analyze.similarity(bank, dataset="pairs", **argument)


def test_a_repeated_option_that_takes_one_value_is_refused(bank, tmp_path):
    arguments = ["analyze", "neurons", bank.location, "-o", str(tmp_path)]
    done = CliRunner().invoke(main, [*arguments, "--label", "a", "--label", "b"])
    assert "--label takes one value" in done.stderr
