"""Build the manual: `sphinx-build -W docs docs/_build`."""

from typing import Any

project = html_title = "scnbmf_tl"
extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
]
exclude_patterns = ["_build", "_templates", "jupyter_execute", "**/.ipynb_checkpoints"]
templates_path = ["_templates"]

# The tests run the notebooks, and tutorials/refresh.py stores their outputs.
nb_execution_mode = "off"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

default_role = "literal"
autodoc_typehints = "none"
autosummary_ignore_module_all = False
# As in scanpy, this section is prose and a list of slots, rather than a list of types.
napoleon_custom_sections = ["Returns"]

html_theme = "sphinx_book_theme"
html_show_copyright = False


def setup(app: Any) -> None:
    """Keep a quoted prefix, such as "X_", from being read as a link."""

    def escape(*event: Any) -> None:
        lines = event[-1]
        lines[:] = [line.replace('_"', r'\_"') for line in lines]

    app.connect("autodoc-process-docstring", escape)
