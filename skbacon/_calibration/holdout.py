"""Train a network and calibrate it on different rows, as one estimator."""

from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.model_selection import GroupShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.utils import check_random_state, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skbacon._calibration.base import Classifier
from skbacon._calibration.geometric.calibrator import GeometricCalibrator
from skbacon._calibration.geometric.logit import LogitCalibrator
from skbacon._calibration.transformers import LogitTransformer
from skbacon._core.arrays import Array, is_instance
from skbacon._core.chunks import count_rows, take_rows
from skbacon._core.description import Description, describe
from skbacon._core.estimator import all_or_nothing
from skbacon._core.labels import Classes, as_labels
from skbacon._core.naming import public
from skbacon._core.related import link_rows
from skbacon._core.rows import Rows
from skbacon._core.sampling import hold_out, make_folds
from skbacon._core.wrappers import check_takes_network, fill_empty, fit_with, innermost, is_fitted
from skbacon._network.extractor import headless_scores, own_labels

# With groups, the split that gives the network the most classes is picked among this many.
_N_GROUP_SPLITS = 50


@public
class HoldoutCalibrator(MetaEstimatorMixin, Classifier):  # type: ignore[misc]
    """Train a network on some rows, and calibrate it on the rest.

    A network is surer on its training rows than on new ones, so a calibrator fitted on
    them is misled. This keeps the two apart, which lets ``cross_val_score`` and
    ``GridSearchCV`` train a network in each fold.

    Parameters
    ----------
    estimator : estimator
        The untrained network: a skorch net, any scikit-learn classifier, or a Pipeline that
        ends in one. A clone is trained. For a fitted one, use :class:`AutoCalibrator`.
        A skorch net built on a module instance starts from
        that instance's weights.
    calibrator : estimator, default=None
        Anything with an empty ``network`` parameter, nested or not, such as
        ``make_pipeline(AngleTransformer(), BaconClassifier())``. The trained network is
        put in each. By default, ``GeometricCalibrator()``, or for a model without a linear
        output layer, such as boosted trees, :class:`LogitCalibrator` on its scores.
    calibration_size : float, default=0.2
        The share of each class's rows to calibrate on, or with ``groups``, of the groups.
    random_state : int or RandomState, default=None
        Seeds the split.

    Attributes
    ----------
    estimator_ : estimator
        The trained network.
    calibrator_ : estimator
        The fitted calibrator.
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skbacon import HoldoutCalibrator
    >>> X, y = load_iris(return_X_y=True)
    >>> model = HoldoutCalibrator(LogisticRegression(max_iter=500), random_state=0)
    >>> model.fit(X, y).predict(X[[0, 149]])
    array([0, 2])
    """

    def __init__(
        self,
        estimator: Any,
        calibrator: Any = None,
        *,
        calibration_size: float = 0.2,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.estimator = estimator
        self.calibrator = calibrator
        self.calibration_size = calibration_size
        self.random_state = random_state

    @all_or_nothing
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Split the rows, train the network, and fit the calibrator.

        Parameters
        ----------
        X : array-like, tensor, dict or Dataset
            The network's input.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts. If the network or the calibrator cannot take
            weights, a warning says so.
        groups : array-like of shape (n_samples,), default=None
            Rows of one group stay on one side of the split. They are passed on to a
            calibrator or a network whose ``fit`` takes them, and to a search's splitter.
            Without them, copies and near copies stay together, as after oversampling.

        Returns
        -------
        self
            The fitted estimator.
        """
        calibrator = self._new_calibrator()
        check_takes_network(calibrator)
        if is_instance(self.estimator, "torch.nn", "Module"):
            raise TypeError(
                "A module cannot train itself. Wrap it in DecisionNetClassifier, or if it is "
                "trained, use AutoCalibrator(module)."
            )
        if is_fitted(self.estimator) and not is_fitted(clone(self.estimator)):
            raise ValueError(
                f"The {type(self.estimator).__name__} is fitted, and HoldoutCalibrator would train "
                "a new one. To calibrate this one, use AutoCalibrator(model) on held-out rows. To "
                "train anew, pass sklearn.base.clone(model)."
            )
        if is_instance(X, "torch.utils.data", "DataLoader"):
            raise TypeError("A DataLoader cannot be split. Pass its dataset.")
        if not hasattr(X, "__getitem__") and hasattr(X, "__array__"):
            X = np.asarray(X)
        y = as_labels(y)
        given = Rows.read(y, sample_weight, groups)
        given.check_length(count_rows(X))
        train, held = self._split(X, y, given.groups)
        self.estimator_ = fit_with(clone(self.estimator), take_rows(X, train), given.take(train))
        returns = headless_scores(self.estimator_)
        if returns:
            if self.calibrator is None:
                calibrator = make_pipeline(LogitTransformer(), LogitCalibrator())
            fill_empty(calibrator, returns=returns)
        # The labels too, since the calibration rows may lack a class.
        fill_empty(calibrator, network=self.estimator_, classes=own_labels(self.estimator_))
        self.calibrator_ = fit_with(calibrator, take_rows(X, held), given.take(held))
        self._set_classes(Classes.of_columns(self.calibrator_.classes_))
        return self

    @all_or_nothing
    def fit_predict_proba(
        self,
        X: Any,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Array:
        """Fit, and return cross-fitted probabilities of the same rows.

        Each of five folds is predicted by a network and a calibrator that never saw it, so six
        networks are trained in all.

        Parameters
        ----------
        X : array-like, tensor, dict or Dataset
            The network's input.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.
        groups : array-like of shape (n_samples,), default=None
            Rows of one group share a fold. Without it, copies and near copies do.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Columns in the order of `classes_`.
        """
        y = as_labels(y)
        self.fit(X, y, sample_weight=sample_weight, groups=groups)
        given = Rows.read(y, sample_weight, groups)
        proba = np.zeros((len(y), len(self.classes_)))
        for is_held in make_folds(link_rows(X, y) if given.groups is None else given.groups, y):
            held = np.flatnonzero(is_held)
            rest = np.flatnonzero(~is_held)
            known = given.take(rest)
            twin = clone(self).fit(
                take_rows(X, rest), known.labels, sample_weight=known.weights, groups=known.groups
            )
            columns = np.searchsorted(self.classes_, twin.classes_)
            proba[np.ix_(held, columns)] = twin.predict_proba(take_rows(X, held))
        return proba

    @available_if(
        lambda self: hasattr(getattr(self, "calibrator_", self._new_calibrator()), "score_samples")
    )  # type: ignore[untyped-decorator]
    def score_samples(self, X: Any) -> Array:
        """Rate how familiar each input is, if the calibrator can.

        Parameters
        ----------
        X : array-like, tensor, dict or Dataset
            The network's input.

        Returns
        -------
        ndarray of shape (n_samples,)
            Higher for familiar inputs.
        """
        check_is_fitted(self, "calibrator_")
        return np.asarray(self.calibrator_.score_samples(X))

    @property
    def priors_(self) -> Array:
        """The class shares that the calibrator's probabilities assume."""
        return np.asarray(innermost(self.calibrator_)[0].priors_)

    @property
    def n_features_in_(self) -> int:
        """The number of features that the network was trained on."""
        return int(self.estimator_.n_features_in_)

    @property
    def feature_names_in_(self) -> Array:
        """The names of the features that the network was trained on."""
        return np.asarray(self.estimator_.feature_names_in_)

    def _new_calibrator(self) -> Any:
        return GeometricCalibrator() if self.calibrator is None else clone(self.calibrator)

    def __skbacon_description__(self) -> Description:
        return describe(self.calibrator_)

    def _split(self, X: Any, y: Array, groups: Array | None) -> tuple[Array, Array]:
        size = self.calibration_size
        if not (isinstance(size, Real) and 0 < size < 1):
            raise ValueError(f"calibration_size must lie between 0 and 1, got {size!r}.")
        random = check_random_state(self.random_state)
        if groups is not None:
            if not groups.any():
                raise ValueError("All rows are of one group, so they cannot be split.")
            splits = GroupShuffleSplit(_N_GROUP_SPLITS, test_size=size, random_state=random).split(
                y, y, groups
            )
            # The network must see every class.
            return max(splits, key=lambda split: len(pd.unique(y[split[0]])))
        train, held = hold_out(y, link_rows(X, y), size, random)
        if not len(held):
            raise ValueError(
                f"With n_samples={len(y)}, no class has a row to spare for calibration. "
                "Each needs at least 2."
            )
        return train, held

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = get_tags(self.estimator).input_tags.sparse
        return tags
