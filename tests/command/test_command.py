import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skbacon import (
    GeometricCalibrator,
    load_decision_vectors,
    save_calibrator,
    save_decision_vectors,
)
from skbacon.__main__ import main


@pytest.fixture
def file(problem, tmp_path):
    names = ["<script>x</script>", r"$\broken{$", "twin", "twin"]
    path = tmp_path / "a&b.npz"
    save_decision_vectors(path, *problem, class_names=names, settings={"<i>": "<script>"})
    return path


def test_digits(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    main([])
    printed = capsys.readouterr().out
    assert "The search chose delta" in printed
    assert float(re.search(r"Geometric +(\S+)", printed)[1]) > 0.9
    assert "BACON (searched)" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_report_is_self_contained_and_escaped(file, capsys):
    main([str(file), "--out", str(out := file.with_suffix(".html"))])
    html = out.read_text(encoding="utf-8")
    assert set(re.findall(r'(?:src|href)="([^;"]*)', html)) == {"data:image/png"}
    assert "<script" not in html
    assert "a&amp;b.npz" in html
    assert re.search(r"Temperature +\S+ +(\S+)", capsys.readouterr().out)[1] in html


@pytest.mark.parametrize("inner_layers", [None, {"inner": 3}])
def test_a_saved_model_of_vectors_gets_the_layers_that_it_reads(file, inner_layers, capsys):
    with np.load(file) as stored:
        inner = {f"{key}_inner": stored[f"{key}_features"][:, :3] for key in ("val", "test")}
        np.savez("inner.npz", **stored, **inner)
    data = load_decision_vectors("inner.npz")
    X, new = (data.inputs(key)[:, : None if inner_layers else -3] for key in ("val", "test"))
    model = GeometricCalibrator(data.output_layer, inner_layers=inner_layers)
    save_calibrator(model.fit(X, data.val_labels), "model.skops")
    main(["--load", "model.skops", "--apply", "inner.npz", "--write", "out.csv"])
    assert_allclose(pd.read_csv("out.csv").iloc[:, :-1], model.predict_proba(new), atol=1e-6)
    with pytest.raises(SystemExit, match="1"):
        main(["--load", "model.skops", "--apply", "out.csv", "--write", "again.csv"])
    assert "takes decision vectors" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nowhere.npz"], "No such file"),
        (["cut.npz"], "truncated"),
        (["a&b.npz", "--out", "a&b.npz"], "overwrite"),
        (["a&b.npz", "--out", "no/report.html"], "folder"),
    ],
)
def test_errors_take_one_line(file, capsys, monkeypatch, arguments, cause):
    monkeypatch.chdir(file.parent)
    file.with_name("cut.npz").write_bytes(file.read_bytes()[:999])
    with pytest.raises(SystemExit, match="1"):
        main(arguments)
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
