"""Find why BACON as published is too modest on some networks, by removing two causes in turn.

One is the Cauchy's tails, which kernel densities replace. The other is the part of a decision
vector that no output weight sees. Removing it changes the angles, but no logit.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import skbacon
from skbacon import BaconClassifier, DecisionVectors

_KERNEL_DEGREES = 1


def measure(data: DecisionVectors) -> dict[str, float]:
    """The network's geometry, and the paper's ECE with and without each cause."""
    layer = data.output_layer
    y = data.val_labels
    nodes = np.arange(len(data.class_names))
    predicted = skbacon.LogitTransformer(layer).fit_transform(data.test_features).argmax(1)
    to_angles = skbacon.AngleTransformer(layer).fit(data.val_features)
    onto_weights = np.linalg.pinv(layer.weight) @ layer.weight

    def ece(projection: np.ndarray, **options: object) -> float:
        known, test = (
            to_angles.transform(X @ projection) for X in (data.val_features, data.test_features)
        )
        bacon = BaconClassifier(priors="uniform", **options).fit(known, y)
        return skbacon.expected_calibration_error(
            data.test_labels,
            bacon.predict_confidence(test),
            y_pred=predicted,
            n_bins=len(nodes) - 1,
            one_vs_rest=True,
        )

    # The tail is the share of other labels' angles that lie under a node's median own angle.
    angles = to_angles.transform(data.val_features)
    medians = np.array([np.median(angles[y == node, node]) for node in nodes])
    bacon = BaconClassifier().fit(angles, y)
    fitted = stats.cauchy.cdf(medians, bacon.cauchy_loc_, bacon.cauchy_scale_)
    seen, whole = (
        np.square(X).sum(1) for X in (data.val_features @ onto_weights, data.val_features)
    )
    identity = np.eye(len(onto_weights))
    kernel = {"density": "kde", "delta": _KERNEL_DEGREES}
    return {
        "Accuracy": np.mean(predicted == data.test_labels),
        "Real tail": (angles < medians)[y[:, None] != nodes].mean(),
        "Fitted tail": fitted[nodes[:, None] != nodes].mean(),
        "Unseen share": 1 - np.mean(seen / whole),
        "ECE as published": ece(identity),
        "Kernel densities": ece(identity, **kernel),
        "Unseen part removed": ece(onto_weights),
        "Both": ece(onto_weights, **kernel),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.study.causes", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="decision-vector files")
    files = parser.parse_args().files
    rows = [measure(skbacon.load_decision_vectors(path)) for path in files]
    print(pd.DataFrame(rows, [path.stem for path in files]).to_markdown(floatfmt=".4f"))


if __name__ == "__main__":
    main()
