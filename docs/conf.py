"""Build the manual with ``sphinx-build -W docs docs/_build``."""

import nlinfer

project = "nlinfer"
release = nlinfer.__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc"]
exclude_patterns = ["_build"]
html_theme = "furo"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
autodoc_default_options = {"members": True, "inherited-members": "object,Mapping,ValueError,UserWarning"}
autodoc_typehints = "none"
numpydoc_show_class_members = False
