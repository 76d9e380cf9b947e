"""Sphinx settings. Build with ``sphinx-build -W doc doc/_build``; it needs no network."""

from pathlib import Path

import skglmnn

project = "skglmnn"
release = version = skglmnn.__version__

extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
]
# benchmarks.md includes the pages that are named after it.
exclude_patterns = ["_build", "_templates", "benchmarks_*.md"]
templates_path = ["_templates"]
default_role = "py:obj"

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

smartquotes = False  # quoted options must be fit to copy
toc_object_entries_show_parents = "hide"
autodoc_typehints = "none"
numpydoc_show_class_members = False

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "auto_examples",
    "download_all_examples": False,
    "remove_config_comments": True,
    "within_subsection_order": "FileNameSortKey",
    "write_computation_times": False,
}

html_theme = "pydata_sphinx_theme"
html_title = project
html_show_copyright = html_show_sourcelink = False
html_theme_options = {"header_links_before_dropdown": 7, "navbar_align": "left"}
html_sidebars = {
    page: []
    for page in ("auto_examples/*", "mathematics", "migrating", "benchmarks", "contributing")
}


def skip_metadata_routing(app, what, name, member, skip, options):
    """Leave out the methods that scikit-learn adds to every estimator and documents itself."""
    return name.endswith("_request") or name == "get_metadata_routing" or None


def unlink_scikit_learn(app, env, node, text):
    """Inherited docstrings refer to scikit-learn's manual; show those references as plain text."""
    return text if "sklearn" in Path(node.source or "").parts else None


def setup(app):
    app.connect("missing-reference", unlink_scikit_learn)
    app.connect("autodoc-skip-member", skip_metadata_routing)
