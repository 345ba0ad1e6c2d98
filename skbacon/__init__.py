"""Calibrated probabilities from the geometry of a trained neural network."""

from typing import TYPE_CHECKING, Any

from skbacon._blocks import predict_blocks
from skbacon._calibrators.bacon import BaconClassifier
from skbacon._calibrators.confidence import predict_confidence
from skbacon._calibrators.geometric.calibrator import GeometricCalibrator
from skbacon._calibrators.holdout import HoldoutCalibrator
from skbacon._calibrators.prior_adapter import PriorAdapter
from skbacon._calibrators.temperature import TemperatureScaler
from skbacon._metrics.bins import calibration_table
from skbacon._metrics.errors import (
    adaptive_calibration_error,
    expected_calibration_error,
    maximum_calibration_error,
)
from skbacon._metrics.scorers import (
    CalibrationScorer,
    neg_ace_scorer,
    neg_ece_scorer,
    neg_mce_scorer,
)
from skbacon._network.files import DecisionVectors, load_decision_vectors, save_decision_vectors
from skbacon._network.layer import OutputLayer
from skbacon._network.transformers import AngleTransformer, LogitTransformer
from skbacon._network.vectors import decision_vectors
from skbacon._report.angles import AngleDisplay
from skbacon._report.compare import compare_calibrators
from skbacon._report.reliability import ReliabilityDisplay

if TYPE_CHECKING:
    from skbacon._network.net import DecisionNetClassifier

__version__ = "0.1.0"

__all__ = [
    "AngleDisplay",
    "AngleTransformer",
    "BaconClassifier",
    "CalibrationScorer",
    "DecisionNetClassifier",
    "DecisionVectors",
    "GeometricCalibrator",
    "HoldoutCalibrator",
    "LogitTransformer",
    "OutputLayer",
    "PriorAdapter",
    "ReliabilityDisplay",
    "TemperatureScaler",
    "adaptive_calibration_error",
    "calibration_table",
    "compare_calibrators",
    "decision_vectors",
    "expected_calibration_error",
    "load_decision_vectors",
    "maximum_calibration_error",
    "neg_ace_scorer",
    "neg_ece_scorer",
    "neg_mce_scorer",
    "predict_blocks",
    "predict_confidence",
    "save_decision_vectors",
]


def __getattr__(name: str) -> Any:
    # It subclasses skorch's net, and work on arrays should not wait for torch.
    if name == "DecisionNetClassifier":
        from skbacon._network.net import DecisionNetClassifier

        return DecisionNetClassifier
    raise AttributeError(f"module 'skbacon' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
