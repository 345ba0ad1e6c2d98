"""The study's smoke preset, from training to its page."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import torchvision
from numpy.testing import assert_allclose
from PIL import Image
from scipy.special import softmax

from benchmarks.study import __main__ as study
from benchmarks.study import data, publish
from benchmarks.study.small_maps import speed_up_at_32px
from benchmarks.study.whole_networks import Training, train_together
from skbacon import load_decision_vectors
from tests import oracle

# Networks trained for one epoch agree with their labels only at chance.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def run(out, *options):
    study.main(["--preset", "smoke", "--out", str(out), *options])


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    run(out := tmp_path_factory.mktemp("study"))
    return out


def test_the_page_shows_every_figure_and_the_papers_numbers(finished):
    page = (finished / "index.html").read_text(encoding="utf-8")
    shown = {finished / source for source in re.findall(r'src="(.*?)"', page)}
    assert shown == set(finished.glob("figures/*.png"))
    assert len(shown) == 9
    assert "0.0080 ± 0.0003" in page


def test_table_2_follows_from_the_saved_vectors(finished):
    errors = []
    for seed in 1, 2:
        vectors = load_decision_vectors(finished / f"vectors/ResNet-18-seed{seed:02}.npz")
        layer = vectors.output_layer
        proba = softmax(vectors.test_features @ layer.weight.T + layer.bias, axis=1)
        errors.append(np.dot(*oracle.top_bins(vectors.test_labels, proba, 9)))
    cell = f"{np.mean(errors):.4f} ± {2 * np.std(errors, ddof=1) / np.sqrt(2):.4f}"
    assert cell in (finished / "tables.md").read_text(encoding="utf-8").split("Table 3")[0]
    results = pd.read_csv(finished / "results.csv")
    assert set(results["seed"]) == {1, 2}
    assert np.isfinite(results["value"]).all()


def test_a_run_goes_on_from_its_results_alone(finished, tmp_path, monkeypatch):
    monkeypatch.setattr(study, "analyse", lambda *_: None)
    whole = pd.read_csv(finished / "results.csv")
    whole.query("network != 'ResNet-18' or seed != 2").to_csv(tmp_path / "kept.csv", index=False)
    run(tmp_path, "--results", str(tmp_path / "kept.csv"))
    assert [path.name for path in (tmp_path / "vectors").iterdir()] == ["ResNet-18-seed02.npz"]
    again, before = (
        each.query("network == 'ResNet-18' and seed == 2 and method == 'Temperature'")["value"]
        for each in (pd.read_csv(tmp_path / "kept.csv"), whole)
    )
    assert_allclose(again, before, atol=1e-3)


def test_training_goes_on_from_its_checkpoint_to_the_same_weights(tmp_path):
    images, _ = data.load("smoke", None, tmp_path)
    preset = replace(study.PRESETS["smoke"], epochs=2, schedule="cosine")

    def training(name):
        return Training(
            preset, preset.networks[0], 0, images.pixels[:90], images.labels[:90], tmp_path / name
        )

    whole = training("whole.pt")
    train_together([whole])
    stopped = training("stopped.pt")
    stopped.preset = replace(preset, epochs=1)
    train_together([stopped])
    resumed = training("stopped.pt")
    assert len(resumed.accuracies) == 1
    train_together([resumed])
    last = [torch.load(tmp_path / name)["module"] for name in ("whole.pt", "stopped.pt")]
    torch.testing.assert_close(*last)


def test_other_settings_are_refused(finished, tmp_path, capsys):
    for split in "train", "test":
        for label in range(10):
            (folder := tmp_path / split / str(label)).mkdir(parents=True)
            Image.new("RGB", (8, 8)).save(folder / "image.png")
    with pytest.raises(SystemExit):
        run(finished, "--data", str(tmp_path))
    assert "other settings (data_sha256)" in capsys.readouterr().err


def test_the_test_set_is_table_1():
    labels = np.arange(10_000) % 10
    rows = data.imbalanced_rows(labels, seed=1)
    assert np.bincount(labels[rows]).tolist() == [667, 667, 667, 333, 667, 1000, 667, 667, 667, 667]
    assert len(set(rows)) == len(rows)
    assert set(rows) != set(data.imbalanced_rows(labels, seed=2))


def test_the_faster_resnet_has_the_same_outputs_and_gradients():
    model = torchvision.models.resnet18().double()
    X = torch.rand(4, 3, 32, 32, dtype=torch.float64, requires_grad=True)
    expected = model(X)
    speed_up_at_32px(model)
    torch.testing.assert_close(found := model(X), expected)
    torch.testing.assert_close(*(torch.autograd.grad(y[0, 0], X) for y in (found, expected)))


def test_the_manual_has_the_tables_of_the_kept_results():
    assert publish.page_tables() in publish.PAGE.read_text(encoding="utf-8")
