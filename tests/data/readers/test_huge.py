"""Small files that unpack to more than memory holds, read by the command under a memory limit."""

import gzip
import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from layerbank.data import read
from layerbank.errors import LayerbankError

pytestmark = pytest.mark.slow

LONG = "word " * 6000
MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
CHECK = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (4_000_000 * 1024,) * 2)
from click.testing import CliRunner
from layerbank.cli import main
for path in sys.argv[1:]:
    result = CliRunner().invoke(main, ["data", "check", path], catch_exceptions=False)
    print(json.dumps([result.exit_code, result.output]))
"""


def repeated_in_parquet(path, rows=200_000, **options):
    column = pa.DictionaryArray.from_arrays(np.zeros(rows, "int32"), [LONG])
    pq.write_table(pa.table({"sentence": column}), path, compression="zstd", **options)


def repeated_in_workbook(path, rows=200_000):
    empty = io.BytesIO()
    openpyxl.Workbook().save(empty)
    cells = "".join(
        f'<row r="{n}"><c r="A{n}" t="s"><v>{int(n > 1)}</v></c></row>' for n in range(1, rows + 2)
    )
    strings = f"<si><t>sentence</t></si><si><t>{LONG}.</t></si>"
    sheet = f"<sheetData>{cells}</sheetData>"
    parts = {
        "xl/sharedStrings.xml": f'<sst xmlns="{MAIN}">{strings}</sst>',
        "xl/worksheets/sheet1.xml": f'<worksheet xmlns="{MAIN}">{sheet}</worksheet>',
    }
    with (
        zipfile.ZipFile(empty) as old,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new,
    ):
        for name, content in ({name: old.read(name) for name in old.namelist()} | parts).items():
            new.writestr(name, content)


def stray_cell(path, cell):
    book = openpyxl.Workbook()
    book.active.append(["sentence", "label"])
    book.active.append(["Hi there.", 0])
    book.active[cell] = "x"
    book.save(path)


def one_line(path):
    with path.open("wb") as file:
        file.write(b"word")
        file.truncate(10**9)  # sparse, so it costs no disk


def blank_lines(path):
    path.write_bytes(gzip.compress(b"\n" * 10**6) * 100)


def many_keys(path):
    path.write_text("{" + "".join(f'"k{i}": 1, ' for i in range(100_000)) + '"k99999": 2}')


HUGE = {
    "repeated.parquet": (repeated_in_parquet, 1, "more than the limit of 1,024 MB"),
    "repeated.xlsx": (repeated_in_workbook, 1, "more than the limit of 1,024 MB"),
    "stray.xlsx": (lambda path: stray_cell(path, "Z1048576"), 0, "of the table (row 1048576)"),
    "line.txt": (one_line, 1, "line longer than the limit"),
    "blank.csv.gz": (blank_lines, 1, "100,000,000 lines"),
    "keys.jsonl": (many_keys, 1, "'k99999' is there twice"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_a_huge_input_is_read_or_refused_within_4_gb(tmp_path):
    for name, (make, _, _) in HUGE.items():
        make(tmp_path / name)
    run = subprocess.run(
        [sys.executable, "-c", CHECK, *(tmp_path / name for name in HUGE)],
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    for (_, status, message), line in zip(HUGE.values(), run.stdout.splitlines(), strict=True):
        code, output = json.loads(line)
        assert code == status and message in output


def test_a_repeated_string_within_the_limit_is_read(tmp_path):
    repeated_in_parquet(tmp_path / "a.parquet", 300, store_schema=False)
    repeated_in_workbook(tmp_path / "a.xlsx", 300)
    assert read(tmp_path / "a.parquet").table["sentence"].tolist() == [LONG] * 300
    assert read(tmp_path / "a.xlsx").table["sentence"].tolist() == [LONG + "."] * 300


def test_a_stray_cell_is_named(tmp_path):
    path = tmp_path / "a.xlsx"
    stray_cell(path, "Z5000")
    assert read(path).table.to_dict("list") == {
        "id": ["1"],
        "label": ["0"],
        "sentence": ["Hi there."],
    }
    stray_cell(path, "A5000")
    assert "row 5000 lies far below" in read(path).bad_rows[0].reason
    stray_cell(path, "CQ1048576")
    with pytest.raises(LayerbankError, match="column CQ and row 1048576"):
        read(path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "sentence" + "".join(f",c{i}" for i in range(999)) + "\na" * 50_001),
        ("a.jsonl", "{" + ",".join(f'"c{i}": 1' for i in range(1000)) + "}" + "\n{}" * 50_000),
    ],
    ids=["csv", "jsonl"],
)
def test_cells_that_a_file_leaves_out_count_towards_the_limit(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(LayerbankError, match="50,001,000 cells"):
        read(tmp_path / name)
