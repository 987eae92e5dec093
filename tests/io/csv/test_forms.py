"""One table, saved in every way that people save it."""

import csv
import re
import zipfile
from importlib.util import find_spec

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qxor_qiskit.io.csv import sources
from qxor_qiskit.io.csv.cells import TableFormat
from qxor_qiskit.io.csv.inputs import ModelColumns, read_inputs
from qxor_qiskit.io.csv.reading import read_training_data

WORDS = ["red", "deep blue", "a,b", 'the "x"', "semi;colon", "caf\u00e9", "y", "=1+1"]


def write_table(frame, path, header):
    """As R's write.table does."""

    def cell(value):
        if isinstance(value, str):
            return '"' + value.replace('"', '\\"') + '"'
        return (
            "NA"
            if pd.isna(value)
            else str(value).upper()
            if isinstance(value, bool)
            else repr(value)
        )

    lines = [" ".join(map(cell, frame.columns))] * header
    rows = frame.astype(object).to_numpy().tolist()
    lines += [" ".join(map(cell, [str(n)] * header + row)) for n, row in enumerate(rows, 1)]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def write_workbook(frame, path, header):
    book = openpyxl.Workbook()
    for row in [list(frame)] * header + frame.astype(object).where(
        frame.notna(), None
    ).to_numpy().tolist():
        book.active.append(row)
    for cell in (cell for row in book.active.rows for cell in row if cell.data_type == "f"):
        cell.data_type = "s"
    book.save(path)


def with_pandas(**options):
    return lambda frame, path, header: frame.to_csv(
        path, header=header, **{"index": False} | options
    )


WRITERS = {
    "csv": with_pandas(),
    "quoted": with_pandas(quoting=csv.QUOTE_ALL, lineterminator="\r\n"),
    "european": with_pandas(sep=";", decimal=","),
    "tabs": with_pandas(sep="\t", na_rep="NA"),
    "spaces": with_pandas(sep=" ", na_rep="NA"),
    "write.table": write_table,
    "workbook": write_workbook,
}


def random_table(seed):
    rng = np.random.default_rng(seed)
    n_rows = rng.integers(2, 40)
    kinds = [
        lambda: rng.normal(size=n_rows).round(4) * 100 // 1 / 100,
        lambda: rng.integers(0, 5, n_rows).tolist(),
        lambda: (rng.random(n_rows) < 0.5).tolist(),
        lambda: rng.choice(WORDS, n_rows).tolist(),
    ]
    frame = pd.DataFrame({f"x {at}": kinds[rng.integers(4)]() for at in range(rng.integers(1, 5))})
    gaps = rng.random(frame.shape) < rng.choice([0, 0.3])
    gaps[-1] = False
    frame = frame.astype(object).mask(gaps).infer_objects()
    return frame.assign(y=kinds[rng.choice([1, 3])]())


def plain(frame):
    return frame.astype(object).where(frame.notna(), None).to_numpy().tolist()


@settings(max_examples=300)
@given(st.integers(0, 10**6), st.sampled_from(sorted(WRITERS)), st.booleans())
def test_no_row_is_lost_or_misread_without_a_message(tmp_path_factory, seed, form, header):
    frame, path = random_table(seed), tmp_path_factory.mktemp("forms") / "table"
    WRITERS[form](frame, path, header)
    target = "y" if header else str(frame.shape[1])
    refusal = ""
    try:
        X, y = read_training_data(path, target, note=len)
    except ValueError as error:
        refusal = str(error)
    if refusal:
        assert not header
        assert "--no-header" in refusal
        X, y = read_training_data(path, target, form=TableFormat(header=False), note=len)
    assert plain(X) == plain(frame.iloc[:, :-1])
    assert y.tolist() == frame["y"].tolist()

    texts = {name: WORDS for name in X if X[name].dtype == object}
    model = ModelColumns(list(X), texts=texts, fills=np.full(X.shape[1], np.nan))
    [(rows, _)] = read_inputs(
        path, model, form=TableFormat(header=False if refusal else None), note=len
    )
    assert plain(rows) == plain(X)


@pytest.mark.parametrize("form", ["spaces", "write.table", "workbook"])
def test_every_form_gives_the_same_model(qxor, tmp_path, form):
    qxor("example", tmp_path / "csv")
    WRITERS[form](pd.read_csv(tmp_path / "csv"), tmp_path / form, True)
    for name in ("csv", form):
        options = ["--target", "species", "--ignore", "id", "--output", tmp_path / f"{name}.qxor"]
        assert qxor("fit", tmp_path / name, *options).code == 0
    assert (tmp_path / "csv.qxor").read_text() == (tmp_path / f"{form}.qxor").read_text()


@pytest.fixture
def workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.title = "Read me"
    book.active.append(["Author", "The class"])
    for title, value in (("Spring", 1.5), ("Autumn", "#DIV/0!")):
        sheet = book.create_sheet(title)
        sheet["B2"] = "Measured by the class"
        for row in ([], [None, "x", "y"], [None, 0.1 + 0.2, "a"], [None, value, "b"]):
            sheet.append(row)
    book.save(tmp_path / "book.xlsx")
    return tmp_path / "book.xlsx"


@pytest.mark.parametrize("sheet", ["spring", "2"])
def test_a_sheet_is_chosen_by_name_or_number(workbook, sheet):
    X, y = read_training_data(workbook, "y", form=TableFormat(sheet=sheet))
    assert (X["x"].tolist(), y.tolist()) == (pytest.approx([0.3, 1.5]), ["a", "b"])


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        (None, "several sheets; give --sheet one of 'Spring', 'Autumn'"),
        ("Winter", "no sheet 'Winter'"),
        ("Autumn", "row 6, column 'x': '#DIV/0!' is not a finite number"),
    ],
)
def test_a_workbook_s_faults_are_named(workbook, sheet, message):
    with pytest.raises(ValueError, match=message):
        read_training_data(workbook, "y", form=TableFormat(sheet=sheet))


def test_a_large_workbook_is_refused_before_it_is_unpacked(workbook, monkeypatch):
    monkeypatch.setattr(sources, "MAX_WORKBOOK_BYTES", 2**20)
    with zipfile.ZipFile(workbook, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet9.xml", " " * 2**21)
    monkeypatch.delattr(zipfile.ZipFile, "open")
    with pytest.raises(ValueError, match="unpack to 2 MiB, and the limit for a workbook is 1 MiB"):
        read_training_data(workbook, "y")


def test_a_damaged_workbook_is_named_as_such(workbook):
    workbook.write_bytes(workbook.read_bytes()[:-100])
    with pytest.raises(ValueError, match="damaged workbook"):
        read_training_data(workbook, "y")


def test_a_formula_that_was_never_computed_is_named(tmp_path):
    book, notes = openpyxl.Workbook(), []
    for row in (["x", "z", "y"], [1.5, None, "a"], [2, "=A3*2", "b"], [3, 6, "a"]):
        book.active.append(row)
    book.active["B2"].number_format = "0.00"
    book.save(tmp_path / "book.xlsx")
    read_training_data(tmp_path / "book.xlsx", "y", note=notes.append)
    assert "Formulas have no saved value in 1 row (row 3)" in notes[0]


@pytest.mark.parametrize("ending", ["csv.gz", "csv.zip", "csv.bz2", "csv.xz", "tar", "parquet"])
def test_what_pandas_unpacks_is_read(tmp_path, ending):
    frame, path = pd.DataFrame({"x": [0.1 + 0.2, 2.5], "y": ["a", "b"]}), tmp_path / f"t.{ending}"
    if ending != "parquet":
        frame.to_csv(path, index=False)
    elif find_spec("pyarrow"):
        frame.to_parquet(path)
    else:
        path.write_bytes(b"PAR1\x15")
        with pytest.raises(ValueError, match="Parquet file needs pyarrow"):
            read_training_data(path, "y")
        return
    X, y = read_training_data(path, "y")
    assert (X["x"].tolist(), y.tolist()) == ([0.1 + 0.2, 2.5], ["a", "b"])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("t.arff", "ARFF format is not read"),
        ("t.json.gz", "JSON format is not read"),
        ("t.csv.gz", "cannot be unpacked as gzip"),
        ("t.csv.zip", "cannot be unpacked as zip"),
    ],
)
def test_other_formats_are_named(tmp_path, name, message):
    (tmp_path / name).write_text("@relation pets\n")
    with pytest.raises(ValueError, match=message):
        read_training_data(tmp_path / name, "y")


def test_a_strict_workbook_is_named(workbook, tmp_path):
    usual = rb"schemas.openxmlformats.org/(spreadsheetml|officeDocument)/2006"
    with zipfile.ZipFile(workbook) as old, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(usual, rb"purl.oclc.org/ooxml/\1", old.read(name)))
    with pytest.raises(ValueError, match="Strict Open XML"):
        read_training_data(tmp_path / "t.xlsx", "y")
