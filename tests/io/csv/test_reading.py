import re
import shlex

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qxor_qiskit.io.csv import cells
from qxor_qiskit.io.csv.cells import TableFormat
from qxor_qiskit.io.csv.reading import read_training_data

VALUES = [[1.5, -2.0], [1234.25, 0.125], [3.0, 4e-5]]
LABELS = ["cat", "dog", "cat"]
CLEAN = "a,b,kind\n1.5,-2,cat\n1234.25,0.125,dog\n3,4e-5,cat\n"
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.fixture
def save(tmp_path):
    def write(text, encoding="utf-8"):
        path = tmp_path / "data.csv"
        path.write_bytes(text.encode(encoding))
        return path

    return write


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        SEMICOLONS,
        SEMICOLONS.replace(".", ","),
        SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
        SEMICOLONS.replace(".", ",").replace("1234", "1\u00a0234"),
        CLEAN.replace(",", "  "),
        CLEAN.replace(",", " ").replace(" c", "\t c").replace("\n", " \n"),
        "# " + CLEAN.replace(",", " "),
        '"a" "b" "kind"\n"1" 1.5 -2 "cat"\n"7" 1234.25 0.125 "dog"\n"3" 3 4e-05 "cat"\n',
        '"","a","b","kind"\n"1",1.5,-2,"cat"\n"2",1234.25,0.125,"dog"\n"3",3,4e-05,"cat"\n',
        CLEAN.replace("dog\n", "dog\na,b,kind\n"),
        CLEAN + "Source: the vet\n",
        CLEAN.replace("kind\n", "kind\nkg,cm,\n"),
        CLEAN.replace("1234.25", '"$1,234.25"').replace("-2", "-$2"),
        "sep=;\n" + SEMICOLONS,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " | "),
        CLEAN.replace("1234.25", '"1,234.25"'),
        CLEAN.replace("-2", "\u22122"),
        CLEAN.replace("kind", " KIND "),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n\n,,\n"),
        "Pets, by kind, 2026\n\n" + CLEAN,
        "Target,kind,\n,,\n" + CLEAN,
        'a,b,kind\n"1,5",-2,cat\n"1234,25","0,125",dog\n3,"4,0e-5",cat',
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(save, text):
    X, y = read_training_data(save(text), "kind")
    assert list(X.columns) == ["a", "b"]
    assert X.to_numpy().tolist() == VALUES
    assert y.tolist() == LABELS


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=8),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), (";", ".")]),
)
def test_any_number_survives_any_convention(tmp_path_factory, numbers, convention):
    separator, decimal = convention
    numbers = [0.5, *numbers]
    lines = [f"{number!r}{separator}1".replace(".", decimal) for number in numbers]
    path = tmp_path_factory.mktemp("numbers") / "data.csv"
    path.write_text("\n".join([f"x{separator}y", *lines]))
    assert read_training_data(path, "y")[0]["x"].tolist() == numbers


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("a,b,kind\n", "no rows"),
        ("1,2,0\n3,4,1\n", "no header"),
        (CLEAN.replace("kind", "kinds"), "no column 'kind'.*Did you mean 'kinds'"),
        ("Title\n\n" + CLEAN.replace("0.125", "TRUE"), "row 5, column 'b': 'TRUE' is not a"),
        (CLEAN.replace("dog", '"dog'), "row 3 seems to have a stray quote"),
        (CLEAN.replace("cat", '"'), "row 2 seems to have a stray quote: it runs on into row 4"),
        ('a,b,kind\n1,",x\n2,",y\n3,red,x\n', "row 2 seems to have a stray quote"),
        (CLEAN.replace(",", " ").replace("0.125", ""), "row 3 has 2 cells.*write NA"),
        ("7,8,dog\n" + CLEAN, "row 1 looks like data, but stands above"),
        (CLEAN.replace("0.125", "tall"), "row 3, column 'b': 'tall' is not a finite number"),
        (CLEAN.replace("0.125", "inf"), "'inf' is not a finite number"),
        (CLEAN.replace("0.125", "1_0"), "'1_0' is not a finite number"),
        (CLEAN.replace("dog", "Cat"), "labels 'cat' and 'Cat'"),
        (CLEAN.replace("0.125", "0,125"), "row 3 has 4 cells"),
        (CLEAN.replace("a,b", "a,a"), "2 columns are named 'a'"),
        (CLEAN.replace("a,b", ",b"), "column 1 has values but no name"),
        (SEMICOLONS.replace("0.125", "0,125"), "'0,125' does not use the file's decimal mark"),
        ("a;kind\n1.234;x\n2.500;y\n", "may be decimal or may group thousands"),
        ('a,kind\n"1,234",x\n7,y\n', "may be decimal or may group thousands"),
    ],
)
def test_a_bad_or_ambiguous_file_names_the_cause(save, text, message):
    with pytest.raises(ValueError, match=f"(?s)data.csv.*{message}"):
        read_training_data(save(text), "kind")


@pytest.mark.parametrize(("decimal", "expected"), [(",", 1234.0), (".", 1.234)])
def test_the_decimal_option_settles_a_doubt(save, decimal, expected):
    path = save("a;kind\n1.234;x\n")
    X, _ = read_training_data(path, "kind", form=TableFormat(decimal=decimal))
    assert X["a"].item() == expected


def test_another_encoding_must_be_named(save):
    path = save(CLEAN.replace("cat", "caf\u00e9"), "cp1252")
    with pytest.raises(ValueError, match="--encoding cp1252"):
        read_training_data(path, "kind")
    assert read_training_data(path, "kind", form=TableFormat("cp1252"))[1][0] == "caf\u00e9"


@pytest.mark.parametrize(
    ("name", "step"), [("row", 1), ("PatientID", 7), ("ID Number", 3), ("Order no.", 5)]
)
def test_an_identifier_is_refused_until_the_user_decides(save, name, step):
    rows = "".join(f"{step * row},{row % 3},{row // 6}\n" for row in range(12))
    path = save(f"{name},x,y\n{rows}")
    with pytest.raises(ValueError, match=f"'{name}' looks like an identifier"):
        read_training_data(path, "y")
    assert list(read_training_data(path, "y", ignore=[name])[0]) == ["x"]
    assert list(read_training_data(path, "y", columns=["x", name])[0]) == ["x", name]


@pytest.mark.parametrize(
    ("labels", "expected"), [(["1", "1.0", "-1"], [1, 1, -1]), (["01", "1", "2"], ["01", "1", "2"])]
)
def test_labels_become_numbers_only_when_nothing_is_lost(save, labels, expected):
    path = save("x,y\n" + "".join(f"0.5,{label}\n" for label in labels))
    assert read_training_data(path, "y")[1].tolist() == expected


def read(path, target, **options):
    notes = []
    X, y = read_training_data(path, target, note=notes.append, **options)
    return X.astype(object).where(X.notna(), None).to_dict("list"), y.tolist(), " ".join(notes)


def test_text_booleans_and_gaps(save):
    text = "island,mass,tagged,blank,species\nDream,3650,TRUE,,Adelie\n"
    text += "Biscoe,NA,false,,Gentoo\nDream,1,TRUE,,\n?,4000,,,Gentoo\n"
    X, y, notes = read(save(text), "species")
    assert X == {
        "island": ["Dream", "Biscoe", None],
        "mass": [3650, None, 4000],
        "tagged": [1, 0, None],
    }
    assert y == ["Adelie", "Gentoo", "Gentoo"]
    assert "Left out 1 row (row 4) with no 'species'" in notes
    assert "'blank', which has no values" in notes


def test_a_column_is_typed_by_its_first_values_however_late(save, monkeypatch):
    monkeypatch.setattr(cells, "BLOCK_CELLS", 3)
    X, _, _ = read(save("a,b,y\n,,0\nNA,,1\nred,2,0\n7,,1\n"), "y")
    assert X == {"a": [None, None, "red", "7"], "b": [None, None, 2, None]}


def test_short_and_empty_rows_are_reported(save):
    X, _, notes = read(save("y,a,b\n0,1,2\n1,3\n,,\n\n0,4,5\n\n"), "y")
    assert "2 empty rows (the first is in row 4)" in notes
    assert X["b"] == [2, None, 5]
    assert "1 short row (row 3)" in notes


def test_both_unicode_forms_of_a_label_are_one_class(save):
    X, y, _ = read(save("x,y\ncaf\u00e9,caf\u00e9\ncafe\u0301,cafe\u0301\n"), "y")
    assert X["x"] == y == ["caf\u00e9"] * 2


def test_one_message_lists_every_doubt_with_options_that_settle_it(save):
    rows = [
        f"{n},Guest {chr(65 + n)},{n * n if n % 4 else 'A/5'},2024-03-{n % 12 + 1:02},"
        f"{n % 11} kg,{n % 5},{n % 2}"
        for n in range(24)
    ]
    path = save("\n".join(["id,full name,ticket,day,bag,size,y", *rows]))
    with pytest.raises(ValueError, match="5 columns need a decision") as caught:
        read(path, "y")
    assert "row 2, column 'ticket': 'A/5' is not a finite number, like 5 more" in str(caught.value)
    ignore = shlex.split(re.search("add: (.*)", str(caught.value))[1])[1::2]
    assert list(read(path, "y", ignore=ignore)[0]) == ["size"]
    X, _, _ = read(path, "y", ignore=ignore[:2], categorical=[*ignore[2:], "size"])
    assert (X["ticket"][:2], X["size"][:2]) == (["A/5", "1"], ["0", "1"])


@pytest.mark.parametrize("title", ["", "My data\n", "My data,,\n\n", "# made today\n"])
@pytest.mark.parametrize("target", ["3", "column 3"])
def test_without_a_header_no_row_is_lost(save, title, target):
    X, y, _ = read(save(title + "1,2,0\n4,3,1\n3,5,3\n"), target)
    assert (X, y) == ({"column 1": [1, 4, 3], "column 2": [2, 3, 5]}, [0, 1, 3])


@pytest.mark.parametrize(
    ("text", "target", "message"),
    [
        ("1,2,cat\n3,4,dog\n5,6,cat\n", "cat", "there is no header"),
        ("1,oops,cat\n3,4,dog\n5,6,cat\n", "3", "row 1, column 'column 2': 'oops'|may be a header"),
        ("0,1,2\n1,0,1\n3,3,0\n", "2", "may be a header or may be data"),
        ("red,big,x\nblue,small,y\nblue,small,y\n", "3", "may be a header or may be data"),
    ],
)
def test_a_row_of_data_is_never_taken_for_a_header(save, text, target, message):
    with pytest.raises(ValueError, match=message):
        read(save(text), target)


@pytest.mark.parametrize(
    ("text", "target", "header", "names", "labels"),
    [
        ("a,b,y\n1,2,0\n3,4,1\n", "3", None, ["a", "b"], [0, 1]),
        ("0,1,2\n1.5,2,0\n3.5,4,1\n", "2", None, ["0", "1"], [0, 1]),
        ("2018,2019,y\n1,2,0\n3,4,1\n", "y", None, ["2018", "2019"], [0, 1]),
        ("a,spam\n1,spam\n3,ham\n", "spam", None, ["a"], ["spam", "ham"]),
        ("0,1,2\n1,0,1\n3,3,0\n", "2", True, ["0", "1"], [1, 0]),
        ("0,1,2\n1,0,1\n3,3,0\n", "3", False, ["column 1", "column 2"], [2, 1, 0]),
    ],
)
def test_unusual_headers(save, text, target, header, names, labels):
    X, y, _ = read(save(text), target, form=TableFormat(header=header))
    assert (list(X), y) == (names, labels)


@pytest.mark.parametrize("row", ["1,5;2,5;a,b", "1,5\t2,5\ta,b", '1.5   2.5\t"a,b"', "1,5 2,5 a,b"])
def test_the_separator_is_found_without_a_header(save, row):
    X, y, _ = read(save(f"{row}\n" * 3), "3")
    assert (X, y) == ({"column 1": [1.5] * 3, "column 2": [2.5] * 3}, ["a,b"] * 3)


def test_numpy_writes_whole_labels_in_scientific_notation(tmp_path):
    np.savetxt(tmp_path / "t", [[0.12, n] for n in range(12)] * 3)
    assert read(tmp_path / "t", "2")[1] == list(range(12)) * 3


def test_a_line_break_in_a_cell_is_kept_and_reported(save):
    X, _, notes = read(save('a,b,y\n1,"Flat 2, Hill\nLeeds, UK",p\n2,York,q\n'), "y")
    assert X["b"] == ["Flat 2, Hill\nLeeds, UK", "York"]
    assert notes == "Quotes join several lines in 1 row (row 2)."


def table_of(x, y):
    return "x,y\n" + "".join(f"{one},{other}\n" for one, other in zip(x, y, strict=True))


def test_a_row_of_totals_is_left_out(save):
    x, y = np.arange(12) / 8, np.arange(12) % 5 + 0.25
    path = save(table_of([*x, x.sum()], [*y, y.sum()]))
    X, found, notes = read(path, "y", numeric_target=True)
    assert (X["x"], found) == (x.tolist(), y.tolist())
    assert "Left out row 14, whose 'y' is the total" in notes
    assert len(read(save(table_of([*x, 1], [*y, 99.5])), "y", numeric_target=True)[1]) == 13


def test_a_last_value_that_is_the_sum_by_chance_is_kept(save):
    y = [1.5, -1.5] * 6 + [0.5, 0.5]
    assert read(save(table_of(np.arange(14) / 8, y)), "y", numeric_target=True)[1] == y


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([1.5, 2, -999] * 4, "ab" * 6, "'x' has -999 in 4 rows (the first is in row 4)"),
        ([1.5, 70, 99] * 4, "ab" * 6, ""),
        ([0, 99] * 6, "ab" * 6, ""),
        ([1.5] * 11, [*"ab" * 5, "mean"], "'mean' has only one row (row 12)"),
        ([1.5] * 60, [*range(20)] * 3, "use `--model regressor`"),
        ([1.5] * 30, [*range(10)] * 3, ""),
        ([1.5] * 4, ["EU", "NA"] * 2, "with no 'y', as 'NA' marks a gap"),
        ([1.5, "x", 2], "ayb", "Skipped 1 repeated header (row 3)"),
    ],
)
def test_suspect_values_are_pointed_out(save, x, y, message):
    notes = read(save(table_of(x, y)), "y")[2]
    assert message in notes
    assert bool(notes) == bool(message)


def test_a_code_that_fills_rows_is_asked_about(save):
    rows = [f"{600 + 150 * n},{n}.5,{n % 2}" for n in range(8)]
    path = save("\n".join(["a,b,y", *rows, "-200,-200.0,1"]))
    with pytest.raises(ValueError, match=r"'a' has -200 in 1 row \(row 10\).*--missing -200"):
        read(path, "y")
    assert read(path, "y", form=TableFormat(missing=["-200"]))[0]["b"][-2:] == [7.5, None]
    assert read(path, "y", form=TableFormat(missing=["none"]))[0]["b"][-2:] == [7.5, -200]


@pytest.mark.parametrize("mark", ["\u200b", "\u200e", "\ufeff"])
def test_invisible_characters_change_nothing(save, mark):
    text = CLEAN.replace("kind", f"kind{mark}").replace("5,cat", f"5{mark},{mark}cat")
    assert read(save(text), "kind") == read(save(CLEAN), "kind")


@pytest.mark.parametrize("header", ["a,b,y", '"a","b","y"', "a ,b ,y "])
def test_joined_files_read_as_one(save, header):
    X, y, _ = read(save(f"\ufeff{header}\nu,v,p\n" * 2), "y")
    assert (X, y) == ({"a": ["u", "u"], "b": ["v", "v"]}, ["p", "p"])


def test_joined_files_must_agree_in_their_columns(save):
    with pytest.raises(ValueError, match="row 3 repeats the header, with its columns in"):
        read(save("a,b,y\nu,v,p\nb,a,y\nv,u,p\n"), "y")


def test_a_row_of_numbers_is_no_repeated_header(save):
    path = save("0,1,2\n3,4,5\n0,1,2\n")
    assert read(path, "2", form=TableFormat(header=True))[1] == [5, 2]
