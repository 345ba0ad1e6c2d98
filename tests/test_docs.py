"""The docs' examples run, and the docstrings match the signatures."""

import doctest
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpydoc.docscrape import NumpyDocString
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss

import skbacon

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
README = ROOT / "README.md"
WALK = ROOT / "docs/pipeline.md"
PUBLIC = [name for name in skbacon.__all__ if not name.endswith("_scorer")]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


# The other two send their classes to worker processes, so they need a real __main__.
IN_PROCESS = [page for page in PAGES if examples(page) and page not in (README, WALK)]

SET_UP = """
import warnings
import torch
warnings.simplefilter("error", UserWarning)
torch.manual_seed(0)
del torch, warnings
"""
SAVE_README = """
import numpy
numpy.savez("readme.npz", proba=proba, scores=search.cv_results_["mean_test_score"])
"""
SAVE_WALK = """
np.savez(
    "walk.npz",
    proba=proba,
    scores=search.cv_results_["mean_test_score"],
    inner_scores=inner.cv_results_["mean_test_score"],
    serial_scores=cross_val_score(bacon, X_cal, y_cal, scoring=neg_papers_ece, cv=3),
    errors=pd.DataFrame(errors),
    priors=weighted[-1].priors_,
    n_points=[len(line.get_xdata()) for line in axes[2].get_legend_handles_labels()[0]],
    has_main_file="__file__" in globals(),
)
"""
RUN_CELLS = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
for cell in json.load(sys.stdin):
    shell.run_cell(cell).raise_error()
"""


def run_python(folder, *arguments, stdin=None):
    environment = os.environ | {"MPLBACKEND": "agg", "IPYTHONDIR": str(folder)}
    done = subprocess.run(
        [sys.executable, *arguments],
        input=stdin,
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("where", ["script", "notebook"])
def test_the_pipeline_runs_with_two_jobs(where, tmp_path):
    # Both pages share a process, since starting it and its workers takes most of the time.
    readme = [SET_UP, *examples(README), SAVE_README]
    walk = [*examples(WALK), SAVE_WALK]
    assert all("n_jobs=2" in "".join(cells) for cells in (readme, walk))
    if where == "script":
        (tmp_path / "script.py").write_text("\n".join(readme + walk), encoding="utf-8")
        run_python(tmp_path, "script.py")
    else:
        run_python(tmp_path, "-c", RUN_CELLS, stdin=json.dumps([*readme, "%reset -f", *walk]))

    y = load_digits().target[2::3]
    with np.load(tmp_path / "readme.npz") as short, np.load(tmp_path / "walk.npz") as full:
        for page in short, full:
            assert_allclose(page["proba"].sum(1), 1, atol=1e-5)
            assert np.mean(page["proba"].argmax(1) == y) > 0.9
            assert log_loss(y, page["proba"]) < 0.35
            assert np.isfinite(page["scores"]).all()
            assert len(set(page["scores"])) == 3
        assert short["scores"].min() > -0.1
        # The workers' copies of the net give what the net itself does.
        assert_allclose(full["scores"][0], full["serial_scores"].mean(), atol=1e-6)
        # By the paper's confidences, a delta of 8 degrees is clearly too wide.
        for scores in full["scores"], full["inner_scores"]:
            assert scores[2] < scores[0] - 0.03
        assert_allclose(full["errors"], np.full((2, 2), 0.05), atol=0.04)
        assert_allclose(full["priors"], [0.1, 0.1, 0.1, 0.05, 0.1, 0.15, 0.1, 0.1, 0.1, 0.1])
        assert full["n_points"].tolist() == [10, 10, 10]
        assert full["has_main_file"] == (where == "script")
    assert (tmp_path / "pipeline.png").stat().st_size > 10_000


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("page", IN_PROCESS, ids=lambda page: page.name)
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


@pytest.mark.parametrize("name", PUBLIC)
def test_docstring_examples(name):
    # pytest's own search would skip these, as their __module__ is not that of their file.
    found = doctest.DocTestFinder().find(getattr(skbacon, name), name, module=False, globs={})
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    for each in found:
        runner.run(each)
    assert runner.tries > 0
    assert runner.failures == 0
