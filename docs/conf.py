"""Sphinx's settings for the manual."""

from docutils.nodes import SkipNode
from latex2mathml.converter import convert

import skbacon

project, release = "skbacon", skbacon.__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autosummary"]
exclude_patterns = ["_build"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
# Browsers draw MathML themselves, so the formulas need no script and no network.
html_math_renderer = "mathml"

default_role = "literal"
autodoc_typehints = "none"
templates_path = ["_templates"]
numpydoc_show_class_members = False

html_theme = "furo"
html_title = f"skbacon {release}"
html_show_copyright = False


def skip_inherited_from_libraries(app, what, name, member, skip, options):
    """Leave scikit-learn's and skorch's own methods to their manuals."""
    is_foreign = not (getattr(member, "__module__", None) or "").startswith("skbacon")
    return skip or is_foreign


def write_formula(translator, node):
    display = "block" if node.tagname == "math_block" else "inline"
    translator.body.append(convert(node.astext(), display=display))
    raise SkipNode


def setup(app):
    app.add_html_math_renderer("mathml", (write_formula, None), (write_formula, None))
    app.connect("autodoc-skip-member", skip_inherited_from_libraries)
