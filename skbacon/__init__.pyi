# The public names. `__init__.py` imports each when it is first used.

from ._estimators.abstainer import Abstainer as Abstainer
from ._estimators.bacon import BaconClassifier as BaconClassifier
from ._estimators.blocks import predict_blocks as predict_blocks
from ._estimators.dense import DenseCalibrator as DenseCalibrator
from ._estimators.drift_adapter import DriftAdapter as DriftAdapter
from ._estimators.geometric import GeometricCalibrator as GeometricCalibrator
from ._estimators.holdout import HoldoutCalibrator as HoldoutCalibrator
from ._estimators.logit import LogitCalibrator as LogitCalibrator
from ._estimators.minimum_cost import MinimumCostClassifier as MinimumCostClassifier
from ._estimators.multilabel import MultilabelCalibrator as MultilabelCalibrator
from ._estimators.prior_adapter import PriorAdapter as PriorAdapter
from ._estimators.temperature import TemperatureScaler as TemperatureScaler
from ._estimators.transformers import AngleTransformer as AngleTransformer
from ._estimators.transformers import LogitTransformer as LogitTransformer
from ._export.api import to_onnx as to_onnx
from ._export.api import to_torch as to_torch
from ._io.npz import load_decision_vectors as load_decision_vectors
from ._io.npz import save_decision_vectors as save_decision_vectors
from ._io.vectors import DecisionVectors as DecisionVectors
from ._metrics.audit.findings import audit_subgroups as audit_subgroups
from ._metrics.errors import adaptive_calibration_error as adaptive_calibration_error
from ._metrics.errors import expected_calibration_error as expected_calibration_error
from ._metrics.errors import maximum_calibration_error as maximum_calibration_error
from ._metrics.response import predict_confidence as predict_confidence
from ._metrics.risk import area_under_risk_coverage as area_under_risk_coverage
from ._metrics.scorers import CalibrationScorer as CalibrationScorer
from ._metrics.scorers import neg_ace_scorer as neg_ace_scorer
from ._metrics.scorers import neg_aurc_scorer as neg_aurc_scorer
from ._metrics.scorers import neg_ece_scorer as neg_ece_scorer
from ._metrics.scorers import neg_mce_scorer as neg_mce_scorer
from ._metrics.significance import CalibrationTestResult as CalibrationTestResult
from ._metrics.significance import calibration_test as calibration_test
from ._metrics.smooth import smooth_calibration_error as smooth_calibration_error
from ._metrics.summary import risk_summary as risk_summary
from ._metrics.table import calibration_table as calibration_table
from ._network.net import DecisionNetClassifier as DecisionNetClassifier
from ._network.vectors import decision_vectors as decision_vectors
from ._plots.angles import AngleDisplay as AngleDisplay
from ._plots.decision_curve import DecisionCurveDisplay as DecisionCurveDisplay
from ._plots.reliability import ReliabilityDisplay as ReliabilityDisplay
from ._plots.risk import RiskCoverageDisplay as RiskCoverageDisplay
from ._plots.subgroups import SubgroupDisplay as SubgroupDisplay
from ._report.compare import compare_calibrators as compare_calibrators
from ._streams.layer import OutputLayer as OutputLayer

__version__: str
