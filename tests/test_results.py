import csv
import errno
import itertools
import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import layerbank
from layerbank import results
from layerbank.errors import LayerbankError
from layerbank.options import Option, Workers, declared
from tests import outs

AWKWARD = [
    "=1+1",
    "+cmd",
    "-x",
    "@SUM(A1)",
    "\t=2",
    " =3",
    "'=4",
    "''=5",
    "'tis",
    "NA",
    "007",
    "",
    "a\r=b",
    "-1",
]


def table(model, value, where=""):
    return pd.DataFrame(
        {"model": model, "dataset": "d", "where": where, "layer": [0, 1], "value": [value, np.nan]}
    )


@pytest.mark.parametrize("parquet", [False, True])
def test_a_run_replaces_only_its_own_rows_and_keeps_its_place(tmp_path, parquet):
    for number, run in enumerate(
        [table("007", 0.1), table("NA", 0.2), table("007", 0.3, "a=b"), table("007", 1 / 3)]
    ):
        outs.save(tmp_path, "x", run, provenance={"number": number}, parquet=parquet)
    expected = pd.concat(
        [table("007", 1 / 3), table("NA", 0.2), table("007", 0.3, "a=b")], ignore_index=True
    )
    pd.testing.assert_frame_equal(results.load(tmp_path, "x"), expected, check_exact=True)
    assert sorted(run["number"] for run in results.runs(tmp_path, "x")) == [1, 2, 3]


def test_text_is_no_formula_in_the_file_and_loads_unchanged(tmp_path):
    outs.save(
        tmp_path,
        "x",
        pd.DataFrame({"model": "m", "dataset": "d", "where": "", "text": AWKWARD, "t": -1.5}),
    )
    with open(tmp_path / "x.csv", newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["text"] for row in rows if row["text"].strip().startswith(tuple("=+-@"))] == ["-1"]
    assert {row["t"] for row in rows} == {"-1.5"}
    assert results.load(tmp_path, "x")["text"].tolist() == AWKWARD


def test_runs_that_finish_together_are_all_kept(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: outs.save(tmp_path, "x", table(f"m{i}", i)), range(8)))
    assert results.load(tmp_path, "x")["model"].nunique() == 8


@pytest.mark.parametrize(
    ("file", "content"), [("x.csv", "my,notes\n1,2\n"), ("x.csv", ""), ("x.json", "[1]")]
)
def test_somebody_elses_file_is_not_overwritten(tmp_path, file, content):
    (tmp_path / file).write_text(content)
    with pytest.raises(LayerbankError, match=file):
        outs.save(tmp_path, "x", table("m", 1))
    assert (tmp_path / file).read_text() == content


def test_a_stream_merges_like_save_and_a_failed_one_changes_nothing(tmp_path):
    def send(*pieces, fail=False):
        with outs.saving(tmp_path) as run:
            for piece in pieces:
                run.append("x", pa.Table.from_pandas(piece))
            if fail:
                raise KeyboardInterrupt

    send(table("a", 1.0), table("b", 2.0))
    send(table("a", 3.0), table("a", 4.0))
    with pytest.raises(KeyboardInterrupt):
        send(table("b", 5.0), fail=True)
    found = results.load(tmp_path, "x").dropna(subset="value")
    assert sorted(zip(found["model"], found["value"], strict=True)) == [
        ("a", 3),
        ("a", 4),
        ("b", 2),
    ]
    assert not list(tmp_path.glob("*.partial"))


def save_run(out, value):
    with outs.saving(out) as run:
        run.append("x_rows", pa.Table.from_pandas(table("m", value)))
        run.save("x", table("m", value), provenance={"value": value})
        run.save("y", table("m", value), parquet=True)


def saved_values(out):
    with results.settled(out):
        values = {results.load(out, name)["value"][0] for name in ("x", "y", "x_rows")}
        return values | {results.runs(out, "x")[0]["value"]}


def test_a_run_is_saved_whole_or_not_at_all_wherever_the_disk_fills(tmp_path, monkeypatch, caplog):
    steps = [
        (os, "replace"),
        (os, "rename"),
        (pd.DataFrame, "to_csv"),
        (type(tmp_path), "write_text"),
    ]
    steps += [(pq.ParquetWriter, "write_table")]

    def failing(function, countdown):
        def call(*arguments, **options):
            if next(countdown) == 0:
                raise OSError(errno.ENOSPC, "No space left on device")
            return function(*arguments, **options)

        return call

    outcomes = []
    for step in itertools.count():
        out, countdown = tmp_path / str(step), itertools.count(-step)
        save_run(out, 1.0)
        with monkeypatch.context() as patch:
            for owner, name in steps:
                patch.setattr(owner, name, failing(getattr(owner, name), countdown))
            try:
                save_run(out, 2.0)
                break
            except OSError as error:
                message = str(error)
        assert str(out) in message
        assert ".partial" not in message
        outcomes.append(saved_values(out))
        assert not [*out.glob("*.partial"), *out.glob(".pending")]
    assert outcomes == [{1.0}] * 5 + [{2.0}] * 4
    assert caplog.text.count("cut short") == 4


@pytest.mark.parametrize("code", [errno.ENOLCK, 524])
def test_runs_are_all_kept_where_flock_fails(tmp_path, monkeypatch, code):
    def flock(*_):
        raise OSError(code, "No locks available")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    test_runs_that_finish_together_are_all_kept(tmp_path)
    monkeypatch.setattr("layerbank.results._saving._PATIENCE", 0)
    (tmp_path / ".lock.held").touch()  # left by a killed job
    save_run(tmp_path, 1.0)
    assert results.load(tmp_path, "x")["model"].nunique() == 9


@pytest.mark.parametrize(
    ("model", "dataset", "cause"), [("b", "a", "labelled 'm'"), ("a", "b", "edited")]
)
def test_a_name_means_one_thing_in_an_out(tmp_path, model, dataset, cause):
    def save(name, model, dataset, value):
        record = {
            "models": [{"label": "m", "id": model}],
            "dataset": {"name": "d", "hash": dataset},
        }
        outs.save(tmp_path, name, table("m", value), provenance=record)

    (tmp_path / "mine.json").write_text("[]")
    (tmp_path / "mine.csv").touch()
    save("x", "a", "a", 1.0)
    for name in "xy":
        with pytest.raises(LayerbankError, match=cause):
            save(name, model, dataset, 2.0)
    assert results.load(tmp_path, "x")["value"][0] == 1
    (tmp_path / "x.csv").unlink()
    save("x", model, dataset, 2.0)
    assert results.load(tmp_path, "x")["value"][0] == 2


def test_an_out_that_cannot_be_a_folder_is_refused(tmp_path):
    (tmp_path / "file").touch()
    for out in (tmp_path / "file", "s3://bucket/out"):
        with pytest.raises(LayerbankError, match="--out"):
            results.folder(out)


def test_a_selection_is_spelt_the_same_in_any_order():
    key = results.key_of(outs.SELECTION, {"where": {"b": ["y", "x"], "a": "1"}})
    assert key == {"where": "a=1; b=x,y"}


def test_a_key_has_every_option_that_changes_a_result(tmp_path):
    def save(value, options, **given):
        run = results.Run("x", [], options, given)
        with run.saving(tmp_path) as staged:
            line = pd.DataFrame([{"model": "m", "dataset": "d", **run.key, "value": value}])
            staged.save("x", line, provenance={})
            staged.append("x_rows", pa.Table.from_pandas(line, preserve_index=False))

    later = outs.SELECTION | declared(Workers)
    later["site"] = Option(help="", default="hidden")
    later["penalty"] = Option(help="", parse=float, key="fixed")
    save(1, later, where={"a": ["y", "x"]})
    save(2, later, where={"a": ["x", "y"]}, workers=2)
    save(3, later, where={"a": ["x", "y"]}, site="heads")
    save(4, later, penalty=1)
    save(5, later, penalty=1.0)
    expected = {("a=x,y", "hidden", "", 2), ("a=x,y", "heads", "", 3), ("", "hidden", "1", 5)}
    for name in ("x", "x_rows"):
        lines = results.load(tmp_path, name)[["where", "site", "fixed", "value"]]
        assert sorted(lines.itertuples(index=False, name=None)) == sorted(expected)
    assert len(results.runs(tmp_path, "x")) == 3


def test_a_folder_of_an_earlier_release_is_named_and_left_untouched(tmp_path):
    outs.save(tmp_path, "words", table("m", 1.0), provenance={})
    record = json.loads((tmp_path / "words.json").read_text())
    del record["format"]
    (tmp_path / "words.json").write_text(json.dumps(record))
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(LayerbankError, match="an earlier release"):
        outs.save(tmp_path, "other", table("m", 2.0), provenance={})
    with pytest.raises(LayerbankError, match="an earlier release"):
        layerbank.report.report(tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before
