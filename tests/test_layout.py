"""What keeps the code easy to find one's way in."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]


def modules(*folders):
    return [path for folder in folders for path in (ROOT / folder).rglob("*.py")]


def test_no_folder_holds_over_14_modules():
    paths = modules("qxor_qiskit", "backends", "tests", "benchmarks")
    sizes = Counter(path.parent for path in paths)
    assert [folder for folder, size in sizes.items() if size > 14] == []


def test_no_two_classes_share_a_name():
    sources = (path.read_text("utf-8") for path in modules("qxor_qiskit", "backends"))
    names = Counter(name for text in sources for name in re.findall(r"^class (\w+)", text, re.M))
    assert [name for name, count in names.items() if count > 1] == []


def test_no_modules_import_each_other():
    """Also through imports inside functions, or for type checking."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removeprefix("backends."): path
        for path in modules("qxor_qiskit", "backends")
    }
    imports = {}
    for name, path in paths.items():
        nodes = (n for n in ast.walk(ast.parse(path.read_bytes())) if isinstance(n, ast.ImportFrom))
        named = {m for n in nodes for m in (n.module, *(f"{n.module}.{a.name}" for a in n.names))}
        imports[name] = named & paths.keys()
    assert len(list(TopologicalSorter(imports).static_order())) == len(paths)
