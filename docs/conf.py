"""Sphinx's settings for the manual."""

import skbacon

project, release = "skbacon", skbacon.__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autosummary"]
exclude_patterns = ["_build"]

myst_enable_extensions = ["colon_fence", "dollarmath"]
myst_heading_anchors = 3

default_role = "literal"
autodoc_typehints = "none"
templates_path = ["_templates"]
numpydoc_show_class_members = False

html_theme = "furo"
html_title = f"skbacon {release}"
html_static_path, html_css_files = ["_static"], ["gallery.css"]
html_show_copyright = False


def skip_inherited_from_libraries(app, what, name, member, skip, options):
    """Leave scikit-learn's and skorch's own methods to their manuals."""
    is_foreign = not (getattr(member, "__module__", None) or "").startswith("skbacon")
    return skip or is_foreign


def setup(app):
    app.connect("autodoc-skip-member", skip_inherited_from_libraries)
