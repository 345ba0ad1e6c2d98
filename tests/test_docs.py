"""The docs' examples run, and the docstrings match the signatures."""

import inspect
import re
from pathlib import Path

import pytest
from numpydoc.docscrape import NumpyDocString

import skbacon

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PUBLIC = [name for name in skbacon.__all__ if not name.endswith("_scorer")]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(examples(page)), page.name, "exec"), {"__name__": "__main__"})


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


@pytest.mark.parametrize("name", PUBLIC)
def test_docstrings(name):
    public = getattr(skbacon, name)
    assert NumpyDocString(inspect.getdoc(public))["Examples"]
    assert f"~skbacon.{name}\n" in (ROOT / "docs/api.md").read_text(encoding="utf-8")
    methods = [
        method
        for key, method in inspect.getmembers(public, inspect.isroutine)
        if key[0] != "_" and method.__module__.startswith("skbacon") and method.__doc__
    ]
    for each in public, *methods:
        entries = NumpyDocString(inspect.getdoc(each))["Parameters"]
        signature = [key for key in inspect.signature(each).parameters if key != "self"]
        assert [entry.name.lstrip("*") for entry in entries] == signature, each
