"""Sphinx settings. Build the site with `sphinx-build -W docs site`."""

project = "emocell"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = project
myst_heading_anchors = 3

autodoc_default_options = {"members": True, "imported-members": True, "member-order": "bysource"}
autodoc_typehints = "none"  # The docstrings give the types, with shapes.
# Docstring types are prose, such as "list of ids", and not cross-references.
napoleon_use_param = False
napoleon_use_ivar = True
napoleon_use_rtype = False
default_role = "code"
