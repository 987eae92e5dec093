"""The documentation site: `sphinx-build docs build/site`."""

import os
import shutil
import sys
import tempfile
from importlib.metadata import version as installed
from pathlib import Path

from docutils import nodes

sys.path.insert(0, str(Path(__file__).parent))
import _api

project = "qxor-qiskit"
release = version = installed("qxor-qiskit")

extensions = [
    "myst_nb",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_copybutton",
]
templates_path = ["_templates"]
default_role = "literal"
smartquotes = False  # "auto" in a docstring is code

html_theme = "furo"
html_title = "qxor-qiskit"
html_show_copyright = False
html_copy_source = False
html_static_path = ["_static"]
html_css_files = ["site.css"]
copybutton_exclude = ".gp, .go"

myst_heading_anchors = 3
# Pages hold no LaTeX, so they need no script from another site.
myst_update_mathjax = False
nb_execution_mode = "force"
nb_execution_in_temp = True
nb_execution_timeout = 300
nb_execution_raise_on_error = True
nb_merge_streams = True
# On a slow machine, progress lines would end up in the page.
nb_output_stderr = "remove"
# The tutorials draw inline, and leave the reader's own job store and pulse cache alone.
_store = tempfile.TemporaryDirectory()
os.environ["QXOR_JOB_STORE"] = os.environ["QXOR_PULSE_CACHE"] = _store.name
os.environ.pop("MPLBACKEND", None)

autodoc_typehints = "none"
autodoc_mock_imports = ["torch"]
autosummary_context = {"our_members": _api.members}
suppress_warnings = ["config.cache"]  # that function cannot be pickled
add_module_names = True
toc_object_entries_show_parents = "hide"
numpydoc_show_class_members = False
numpydoc_class_members_toctree = False


def link_notebook(app, doctree):
    folder, _, name = app.env.docname.rpartition("/")
    if folder == "tutorials":
        link = nodes.reference(text="Download this tutorial as a notebook", refuri=f"{name}.ipynb")
        doctree.next_node(nodes.section).insert(1, nodes.paragraph("", "", link))


def copy_notebooks(app, error):
    if error is None:
        for notebook in Path(app.env.mystnb_config.output_folder).glob("tutorials/*.ipynb"):
            shutil.copy(notebook, Path(app.outdir, "tutorials"))


def setup(app):
    app.connect("doctree-read", link_notebook)
    app.connect("build-finished", copy_notebooks)
