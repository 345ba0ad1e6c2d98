"""The docs' examples run, and the docstrings match the signatures."""

import doctest
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import transformers
from numpy.testing import assert_allclose
from numpydoc.docscrape import NumpyDocString
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss

import skbacon
from tests.networks import bert, draw_labels, t5

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
README = ROOT / "README.md"
WALK = ROOT / "docs/pipeline.md"
PUBLIC = [name for name in skbacon.__all__ if not name.endswith("_scorer")]


def examples(page):
    """A page's code. Blocks that are marked "py" need a download, an API or the reader's data."""
    return re.findall(r"```py(?:thon)?\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


# The first two send their classes to worker processes, so they need a real __main__.
WITH_OWN_TEST = "README pipeline guide language-model risk subgroups reranker monitoring"
OTHER_PAGES = [
    page.name for page in PAGES if examples(page) and page.stem not in WITH_OWN_TEST.split()
]

SET_UP = """
import warnings
import torch
warnings.simplefilter("error", UserWarning)
warnings.filterwarnings("ignore", ".* deprecated - use")  # pyparsing's, in an old matplotlib.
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
    errors=[list(each.values()) for each in errors.values()],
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
        assert full["n_points"].tolist() == [10, 10]
        assert full["has_main_file"] == (where == "script")
    assert (tmp_path / "pipeline.png").stat().st_size > 10_000


def run_page(name, /, **given):
    """Run a page's examples in order, and return the names that they leave."""
    names = {"__name__": "__main__", **given}
    exec(compile("\n".join(examples(ROOT / "docs" / name)), name, "exec"), names)
    return names


def make_texts(answers):
    """A tokenizer that knows these answers, and made-up texts for it."""
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *answers, *"abcdefgh"]
    tokenizer = transformers.BertTokenizer({word: index for index, word in enumerate(words)})
    random = np.random.default_rng(0)
    return tokenizer, [" ".join(random.choice(words[-8:], 3 + row % 6)) for row in range(80)]


@pytest.mark.filterwarnings("error::UserWarning")
class TestPages:
    """Each page runs without a warning, and its examples do what its text says."""

    @pytest.fixture(autouse=True)
    def _in_a_folder(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)

    def test_guide(self, monkeypatch):
        answers = np.array(["negative", "positive"])
        tokenizer, texts = make_texts(answers.tolist())
        model = bert(id2label=dict(enumerate(answers.tolist()))).eval()
        pipeline = transformers.pipeline("text-classification", model, tokenizer=tokenizer)
        monkeypatch.setattr("transformers.pipeline", Mock(return_value=pipeline))
        logits = model(**tokenizer(texts, padding=True, return_tensors="pt")).logits
        page = run_page(
            "guide.md", texts=texts, labels=answers[draw_labels(logits - logits.mean(0))]
        )
        assert page["table"]["log_loss"].idxmin() == "Geometric"
        assert page["sentiment"].classes_.tolist() == answers.tolist()

    def test_language_model(self, monkeypatch):
        answers = np.array(["negative", "positive"])
        tokenizer, prompts = make_texts(answers.tolist())
        model = t5().eval()
        model.tokenizer = tokenizer
        monkeypatch.setattr(
            "transformers.AutoModelForSeq2SeqLM.from_pretrained", Mock(return_value=model)
        )
        logits = skbacon.LogitTransformer(model, outputs=answers.tolist()).fit_transform(prompts)
        margins = np.diff(logits)[:, 0]
        random = np.random.default_rng(0)
        is_positive = (margins - margins.mean()) / margins.std() > random.normal(0, 0.5, 80)

        topics = np.array(["billing", "delivery", "refund"])
        shown = random.dirichlet([1, 1, 1, 0.2], 60)[:, :3]
        client = Mock()
        client.chat.completions.create.side_effect = [
            dict(zip(topics.tolist(), np.log(row).tolist(), strict=True)) for row in shown
        ]
        page = run_page(
            "language-model.md",
            client=client,
            name="a model",
            chats=range(60),
            topics=topics[(np.log(shown) + random.gumbel(size=shown.shape)).argmax(1)],
            prompts=prompts,
            labels=answers[is_positive.astype(int)],
        )
        assert_allclose(page["X"], np.log(shown), rtol=1e-6)
        assert page["calibrator"].score(prompts[:10], page["labels"][:10]) >= 0.7

    def test_risk(self):
        page = run_page("risk.md")
        died = page["died"][page["test"]]
        assert_allclose(page["risk"].mean(), died.mean(), rtol=0.1)
        assert page["flagged"][died].mean() >= 0.8
        is_over_the_cut = page["score"][page["test"]] >= page["rule"].score_threshold_
        assert np.array_equal(page["flagged"], is_over_the_cut)

    def test_subgroups(self):
        page = run_page("subgroups.md")
        assert page["found"]["p_value"].min() <= 0.05 < page["after"]["p_value"].min()

    def test_reranker(self):
        page = run_page("reranker.md")
        assert page["kept"]["right"].sum() >= 0.9 * page["new"]["right"].sum()
        assert len(page["kept"]) < len(page["new"]) / 2

    def test_monitoring(self):
        table = run_page("monitoring.md")["table"]
        assert table["alarm"].tolist() == [False] * 7 + [True] * 5
        assert table.loc[8, "accuracy_high"] < 0.9 < table.loc[8, "expected_accuracy"]
        assert table.loc[12, "accuracy"] > 0.9
        assert table.loc[12, "cause"] == "too high for class 7"

    @pytest.mark.parametrize("name", OTHER_PAGES)
    def test_other_page(self, name):
        run_page(name)


def anchors(page):
    """The names that GitHub and MyST give to a page's headings."""
    headings = re.findall(r"^#+ (.+)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_start_page_leads_to_every_page():
    linked = re.findall(r"\]\(docs/([\w-]+\.md)", README.read_text(encoding="utf-8"))
    assert {page.name for page in PAGES} - set(linked) == {"README.md", "index.md"}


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
