import pandas as pd

from qxor_qiskit.display import Table, plain
from qxor_qiskit.report.page import Figure, Section, new_figure, write_report


def test_users_text_stays_text_in_the_page_and_its_tables(tmp_path):
    frame = pd.DataFrame({"=label": ["=1+1", "<b>", "-1"], "score": [-0.5, None, 1 / 3]})
    figure, axes = new_figure(size=(2, 2))
    axes.set_title(plain(r"$\nonsense$"))
    blocks = ["<i>", Table("scores", "<u>", frame, {"score": ".2f"}), Figure('"><s>', figure)]
    html = write_report(tmp_path / "new", "<script>", [Section("<em>", blocks)]).read_text()

    for tag in ("<b>", "<i>", "<u>", "<s>", "<em>", "<script>"):
        assert tag not in html
    assert "&lt;b&gt;" in html
    assert ">0.33<" in html
    assert "data:image/png;base64," in html
    assert (tmp_path / "new" / "scores.csv").read_text().splitlines() == [
        "'=label,score",
        "'=1+1,-0.5",
        "<b>,",
        "-1,0.3333333333333333",
    ]


def test_a_report_replaces_its_own_files_and_no_others(tmp_path):
    for name in ("features.csv", "report.html"):
        (tmp_path / name).write_text("the user's")
    for names, value in ((["features", "folds"], 1), (["other"], 2), (["features", "folds"], 3)):
        tables = [Table(name, "", pd.DataFrame({"x": [value]})) for name in names]
        page = write_report(tmp_path, "", [Section("", tables)])

    assert page.name == "qxor-report.html"
    assert {path.name: path.read_text() for path in tmp_path.iterdir() if path != page} == {
        "features.csv": "the user's",
        "report.html": "the user's",
        "qxor-features.csv": "x\n3\n",
        "folds.csv": "x\n3\n",
        "other.csv": "x\n2\n",
    }
