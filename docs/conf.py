"""Sphinx's settings. `make docs` builds the manual in build/html."""

project = "spdict"
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autosummary"]
html_theme = "furo"
html_title = "spdict"
html_show_copyright = False
templates_path = ["templates"]
exclude_patterns = ["templates"]
default_role = "py:obj"
myst_heading_anchors = 3
autodoc_typehints = "none"
numpydoc_show_class_members = False
