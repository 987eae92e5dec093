"""The manual's examples run, and its links lead somewhere, and its reference is whole."""

import pkgutil
import re
from inspect import ismodule
from pathlib import Path

import pytest
from typer.testing import CliRunner

from docs._api import PACKAGES, listed
from qxor_qiskit.cli.app import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIALS = sorted((ROOT / "docs/tutorials").glob("*.md"))


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", list(filter(python_blocks, PAGES)), ids=lambda page: page.name)
def test_a_pages_code_runs(page, tmp_path, monkeypatch):
    if "import torch" in "".join(python_blocks(page)):
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for number, block in enumerate(python_blocks(page), 1):
        exec(compile(block, f"{page.name}, block {number}", "exec"), namespace)
    assert "assert " in "".join(python_blocks(page)), "an example must check its result"


def test_the_readmes_commands_work_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = {}
    for line in re.findall(r"^qxor (.*)", PAGES[0].read_text("utf-8"), re.M):
        result = CliRunner().invoke(app, line)
        assert result.exit_code == 0, result.output
        printed[line.split()[0]] = result.stdout
    assert printed["predict"].count("\n") == 151
    assert "USD" in printed["plan"]
    assert float(re.search(r"^ *1024 +(\S+)", printed["study"], re.M)[1]) > 0.9


@pytest.mark.parametrize("page", PAGES + TUTORIALS, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / link if link else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    paths = {page.relative_to(ROOT).as_posix() for page in PAGES[1:] + TUTORIALS}
    assert {path for path in paths if f"({path})" not in readme} == {"docs/index.md"}


@pytest.mark.parametrize("tutorial", TUTORIALS, ids=lambda page: page.name)
def test_a_tutorial_asserts_its_results(tutorial):
    assert len(re.findall(r"^assert ", tutorial.read_text("utf-8"), re.M)) >= 3


def test_the_reference_lists_every_public_name():
    shown = [pkgutil.resolve_name(name) for name in listed() if ".torch." not in name]
    names = {f"{one}.{name}" for one in PACKAGES for name in pkgutil.resolve_name(one).__all__}
    for page in PAGES + TUTORIALS:
        names.update(dotted_names(page.read_text("utf-8")))
    things = {name: pkgutil.resolve_name(name) for name in names if ".torch" not in name}
    missing = [name for name, one in things.items() if one not in shown and not ismodule(one)]
    # PyTorch may not be installed, so that module is read as text.
    source = (ROOT / "qxor_qiskit/torch/layer.py").read_text("utf-8")
    layers = re.findall(r"^(?:class|def) ([a-zA-Z]\w*)", source, re.M)
    missing += [name for name in layers if f"qxor_qiskit.torch.{name}" not in listed()]
    assert missing == []


def dotted_names(text):
    yield from re.findall(r"`(qxor_(?:qiskit|nmr)(?:\.\w+)+)", text)
    for module, names in re.findall(r"^from (qxor_\S+) import (\([^)]*|.*)", text, re.M):
        yield from (f"{module}.{name}" for name in re.findall(r"\w+", names))
    for name, module in re.findall(r"`(\w+)(?:\([^`]*)?`\s+(?:is\s+)?in\s+`(qxor_[\w.]+)`", text):
        yield f"{module}.{name}"
