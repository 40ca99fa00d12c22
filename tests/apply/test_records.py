"""The file formats of results, each read back by another library."""

import io
import json
from functools import partial
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

DATA = 'zip,note,x,n\n007,=1+1,0.5,1\n12,"a\tb, ""c""",NA,2\n' + "13,,3,3\n" * 20 + "14,z,2.5,0.25\n"
TEXT = partial(pd.read_csv, dtype={"zip": str})
READERS = {
    **dict.fromkeys(["csv", "CSV.GZ", "csv.bz2", "csv.xz", "csv.zip", "txt"], TEXT),
    "csv.zst": lambda name: TEXT(io.BytesIO(pa.input_stream(name).read())),
    "tsv": partial(TEXT, sep="\t"),
    "json.gz": partial(pd.read_json, dtype={"zip": str}),
    "jsonl": partial(pd.read_json, dtype={"zip": str}, lines=True),
    "parquet": pd.read_parquet,
    "feather": pd.read_feather,
    "xlsx": partial(pd.read_excel, engine="openpyxl", dtype={"zip": str}),
}


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("suffix", READERS)
def test_the_suffix_names_the_format(model, use, run, suffix):
    model()
    expected = use("predict", DATA)
    run(f"predict model.json data.csv -o out.{suffix}")
    found = READERS[suffix](f"out.{suffix}")
    assert list(found) == list(expected)
    assert (found.zip[0], found.note[0].lstrip("'"), found.note[1]) == ("007", "=1+1", 'a\tb, "c"')
    assert found[["n", "p_0"]].to_numpy() == pytest.approx(expected[["n", "p_0"]].to_numpy(), abs=1e-9)
    if suffix != "feather":
        assert run(f"score model.json out.{suffix}").stdout == run("score model.json data.csv").stdout


def test_a_workbook_holds_no_formula_and_rounds_no_id(model, use, run):
    model()
    use("predict", "id,note,x\n123456789012345678,=1+1,1.5\n")
    run("predict model.json data.csv -o out.xlsx")
    cells = openpyxl.load_workbook("out.xlsx").active[2][:3]
    assert [(c.value, c.data_type) for c in cells] == [("123456789012345678", "s"), ("=1+1", "s"), (1.5, "n")]


def test_every_command_follows_the_suffix(model, use, run):
    model()
    use("predict", DATA)
    for words in "score model.json data.csv", "forecast model.json data.csv", "sample model.json -n 1":
        run(words, "-o", "out.parquet")
        assert len(pd.read_parquet("out.parquet")) == 1
    run("predict model.json data.csv -o out.bed")
    assert Path("out.bed").read_text() == run("predict model.json data.csv --format bed").stdout
    run("show model.json -o out.json")
    assert json.loads(Path("out.json").read_text())["k"] == 2


@pytest.mark.parametrize(
    ("words", "name", "status"),
    [
        ("predict model.json data.csv", "out.xls", 2),
        ("predict model.json data.csv", "out.tar.gz", 2),
        ("predict model.json data.csv --json", "out.csv", 2),
        ("impute model.json data.csv", "out.bed", 2),
        ("show model.json", "out.html", 2),
        ("sample model.json -n 1048576", "out.xlsx", 1),
        ("predict model.json data.csv", "out.xlsx", 1),
    ],
)
def test_a_refusal_leaves_the_file_alone(model, run, words, name, status):
    model()
    Path("data.csv").write_text("x,note\n1.5,bell\x1b\n")
    Path(name).write_text("before")
    run(words, "-o", name, status=status)
    assert Path(name).read_text() == "before"
