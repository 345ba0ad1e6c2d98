"""Compare calibrators on a decision-vector file, and write an HTML report."""

import argparse
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import skbacon
from skbacon._core.arrays import Array
from skbacon._report import compare, page

_GRID = {"delta": [0.45, 1, 2, 4], "density": ["parametric", "kde"]}


def main(argv: Sequence[str] | None = None) -> None:
    """Run the ``skbacon`` command."""
    parser = argparse.ArgumentParser(prog="skbacon", description=__doc__)
    parser.add_argument(
        "file",
        nargs="?",
        type=Path,
        metavar="FILE.npz",
        help="as skbacon.save_decision_vectors writes; by default, train a CNN on digits",
    )
    parser.add_argument(
        "--out", type=Path, default=Path("report.html"), help="the report (default: %(default)s)"
    )
    parser.add_argument("--version", action="version", version=skbacon.__version__)
    args = parser.parse_args(argv)
    try:
        _report(args.file, args.out)
    except (OSError, ValueError) as error:
        parser.exit(1, f"skbacon: error: {' '.join(str(error).split())}\n")


def _report(file: Path | None, out: Path) -> None:
    if out.is_dir() or not out.parent.is_dir():
        raise ValueError(f"--out must name a file in a folder that exists, got {out}.")
    if file and out.exists() and out.samefile(file):
        raise ValueError(f"--out would overwrite the input {file}. Choose another name.")
    calibrators = compare.default_calibrators()
    if file:
        title, data = file.name, skbacon.load_decision_vectors(file)
    else:
        from skbacon._report.demo import digits_vectors

        print("Training a small CNN on scikit-learn's digits.", flush=True)
        title, data = "a small CNN on digits", digits_vectors()
        search = GridSearchCV(skbacon.BaconClassifier(), _GRID, scoring=skbacon.neg_ece_scorer)
        calibrators["BACON (searched)"] = make_pipeline(skbacon.AngleTransformer(), search)
    print(page.describe(data), flush=True)

    layer, names = data.output_layer, _distinct(data.class_names)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        y_val, y_test = names[data.val_labels], names[data.test_labels]
        models = compare.fit_calibrators(calibrators, layer, data.val_features, y_val, names)
        forecasts = compare.forecast(models, layer, data.test_features, y_test, names)
    notes = list(dict.fromkeys(f"Warning: {warning.message}" for warning in caught))
    notes.append("BACON has the paper's densities and delta = 0.45; BACON (kde) has delta = 4.")
    if not file:
        found = models["BACON (searched)"][-1].best_params_
        notes.append("The search chose delta = {delta} and {density} densities.".format(**found))

    table = compare.score_forecasts(forecasts, n_bins=15, n_bootstrap=200, random_state=0)
    print("", page.as_text(table), "", "Under each figure is its 95% interval.", *notes, sep="\n")
    out.write_text(page.as_html(title, data, models, forecasts, table, notes), encoding="utf-8")
    print(f"Wrote {out}")


def _distinct(names: Array) -> Array:
    """Number the classes if two share a name, as ImageNet's two cranes do."""
    if len(np.unique(names)) == len(names):
        return names
    return np.array([f"{index}: {name}" for index, name in enumerate(names)])


if __name__ == "__main__":
    main()
