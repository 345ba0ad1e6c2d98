"""From any model and one held-out set to a calibrator and a verdict."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skbacon import (
    AngleTransformer,
    BaconClassifier,
    GeometricCalibrator,
    LogitCalibrator,
    LogitTransformer,
    TemperatureScaler,
)
from skbacon._calibration.base import Classifier
from skbacon._core.arrays import Array
from skbacon._core.description import Description, describe
from skbacon._core.estimator import all_or_nothing
from skbacon._core.labels import Classes
from skbacon._core.naming import public
from skbacon._core.options import Options
from skbacon._core.rows import Rows
from skbacon._core.validation import INPUTS, check_flag, check_option
from skbacon._core.wrappers import empty_parameters, fill_empty, fit_with, innermost
from skbacon._report import choosing, diagrams, findings, words
from skbacon._report.compare import GEOMETRIC, InputFormat, score_calibrators
from skbacon._report.findings import RAW, Findings
from skbacon._report.outputs import Outputs, SinglePass, collect
from skbacon._storage.writing import replacing

_RESULTS = ["log_loss", "log_loss_low", "log_loss_high", "accuracy", "brier", "ece", "ece_null"]


@public
class AutoCalibrator(Classifier):
    """Calibrate any trained model with the simplest method that does as well as any.

    It runs the model once on held-out rows, and never trains it. Each candidate is scored on rows
    that it was not fitted on, and leaving the model alone is always among them. The simplest whose
    log loss is within noise of the lowest is then fitted on all the rows. It is wrapped, saved and
    exported as that winner, and keeps no row.

    Parameters
    ----------
    estimator : object, default=None
        A fitted classifier with ``predict_proba`` or ``decision_function``, a Pipeline that ends
        in one, a network of any kind that :func:`decision_vectors` takes, or a function from a
        batch of ``X`` to scores. Clones share it. With None, ``X`` holds a model's scores.
    input : {"logits", "proba", "log_proba"}, default="logits"
        What the scores are: those in ``X``, or those of a function or of a network that has no
        linear output layer. A classifier's are known.
    classes : array-like of shape (n_classes,), default=None
        The label of each column of scores. By default the model's own labels or a DataFrame's
        column names, or else the sorted labels of ``y``.
    candidates : list or dict of calibrators, default=None
        Unfitted calibrators with no network, from the simplest on, and in a dict by name. By
        default :class:`TemperatureScaler`, :class:`LogitCalibrator` and, for a model with a linear
        output layer, :class:`GeometricCalibrator`. Temperature scaling is skipped for one score
        in [0, 1] that is not a probability, such as a similarity.
    adaptable : bool, default=False
        Choose only among the candidates that :class:`DriftAdapter` and :class:`PriorAdapter` take.
    layer : str or torch.nn.Module, default=None
        The output layer or its name. Found and verified by default.
    batch_size : int, default=256
        Rows for each call of a torch network or a function.
    outputs : sequence or dict, default=None
        The outputs that are the classes: their numbers, or a language model's answers as words,
        or a dict from label to either.
    position : {"last", "first"}, default=None
        For a head that runs on every token, the unpadded token to read.

    Attributes
    ----------
    best_estimator_ : estimator
        The winner, which takes the same ``X``. If the model is best left alone, it is temperature
        scaling with a temperature of 1.
    results_ : DataFrame
        A row for the raw model and for each candidate: whether it was ``chosen``, its ``log_loss``
        with a 95% interval, its ``accuracy``, its ``brier`` summed over the classes, its ``ece``,
        and the ``ece_null`` that chance alone would give.
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.naive_bayes import MultinomialNB
    >>> from skbacon import AutoCalibrator
    >>> X, y = load_digits(return_X_y=True)
    >>> bayes = MultinomialNB().fit(X[::3], y[::3])
    >>> model = AutoCalibrator(bayes).fit(X[1::3], y[1::3])
    >>> model.results_["chosen"].to_dict()
    {'Raw model': False, 'Temperature': False, 'Logit': True}
    >>> model.predict_proba(X[2::3]).shape
    (599, 10)
    """

    _shared = ("estimator", "layer")
    # With metadata routing, groups come here unasked: without them, near copies would mislead.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    def __init__(
        self,
        estimator: Any = None,
        *,
        input: str = "logits",
        classes: ArrayLike | None = None,
        candidates: Sequence[Any] | Mapping[str, Any] | None = None,
        adaptable: bool = False,
        layer: Any = None,
        batch_size: int = 256,
        outputs: Any = None,
        position: str | None = None,
    ) -> None:
        self.estimator = estimator
        self.input = input
        self.classes = classes
        self.candidates = candidates
        self.adaptable = adaptable
        self.layer = layer
        self.batch_size = batch_size
        self.outputs = outputs
        self.position = position

    @all_or_nothing
    def fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Compare the candidates, and fit the winner.

        Parameters
        ----------
        X : array-like, tensor, dict, Dataset or DataLoader
            The model's input, or its scores: rows that it was not trained on.
        y : array-like of shape (n_samples,), default=None
            The labels, unless `X` is a loader that has them.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.
        groups : array-like of shape (n_samples,), default=None
            Rows of one group share a fold, and count as one in the intervals and tests. Without
            it, copies and near copies do.

        Returns
        -------
        self
            The fitted calibrator.
        """
        check_option("input", self.input, *INPUTS)
        check_flag("adaptable", self.adaptable)
        named = _by_name(self.candidates)
        given = Rows.read(y, sample_weight, groups)
        run, (input_format, rows) = self._run(X, given, named)
        given = given._replace(labels=rows.y)

        calibrators = _suited(named, input_format)
        counted = rows if given.weights is None else rows.repeated(given.weights)
        comparison = choosing.compare(input_format, calibrators, counted)
        if input_format.layer is None and rows.X.shape[1] == 1:  # The class that the score is of.
            comparison = comparison._replace(positive=input_format.labels[-1])
        among = choosing.find_adaptable(comparison) if self.adaptable else None
        if among == []:
            raise ValueError("No candidate is adaptable. Add LogitCalibrator().")
        found = findings.find(comparison, among)

        name = found["recommended"]
        winner = _suit(TemperatureScaler(), input_format) if name == RAW else calibrators[name]
        fit = choosing.fit_unchanging if name == RAW else fit_with
        if run is None:  # It gets X as it was given, and so learns the names of its columns.
            winner = fit(fill_empty(clone(winner), classes=self.classes), X, given)
        else:
            winner = input_format.prepare(winner)
            winner = run.attach(fit(winner, input_format.input_of(winner, rows.X), given))
        self.best_estimator_ = winner
        self._set_classes(Classes.of_columns(winner.classes_))
        self._found: Findings = found | {"is_from_python": True, "notes": []}
        self._diagrams = diagrams.tabulate(found, comparison)
        return self

    def summary(self) -> str:
        """Say what to deploy and why, under a table of the candidates.

        Returns
        -------
        str
            What the ``skbacon`` command prints.
        """
        check_is_fitted(self, "best_estimator_")
        return words.as_text(self._found)

    def write_report(self, path: str | os.PathLike[str]) -> None:
        """Write the verdict, the tables and the diagrams as one page that needs no network.

        Parameters
        ----------
        path : str or path-like
            The HTML file to write.
        """
        from skbacon._report import page  # Importing matplotlib takes half a second.

        check_is_fitted(self, "best_estimator_")
        title = "scores" if self.estimator is None else _name_of(self.estimator)
        with replacing(path) as draft:
            draft.write_text(page.as_html(title, self._found, self._diagrams), encoding="utf-8")

    @available_if(lambda self: hasattr(self.best_estimator_, "score_samples"))  # type: ignore[untyped-decorator]
    def score_samples(self, X: Any) -> Array:
        """Rate how familiar each input is, if the winner can.

        Parameters
        ----------
        X : array-like, tensor, dict, Dataset or DataLoader
            The model's input.

        Returns
        -------
        ndarray of shape (n_samples,)
            Higher for familiar inputs.
        """
        return np.asarray(self.best_estimator_.score_samples(X))

    @property
    def results_(self) -> pd.DataFrame:
        """The cross-fitted figures of the raw model and of each candidate."""
        check_is_fitted(self, "best_estimator_")
        table = pd.DataFrame.from_dict(self._found["calibrators"], orient="index")[_RESULTS]
        table.insert(0, "chosen", table.index == self._found["recommended"])
        return table.rename_axis("calibrator")

    @property
    def priors_(self) -> Array:
        """The class shares that the winner's probabilities assume, if it has any."""
        return np.asarray(innermost(self.best_estimator_)[0].priors_)

    @property
    def n_features_in_(self) -> int:
        """The number of columns of ``X`` in `fit`."""
        return int(self.best_estimator_.n_features_in_)

    @property
    def feature_names_in_(self) -> Array:
        """The names of the columns of ``X`` in `fit`."""
        return np.asarray(self.best_estimator_.feature_names_in_)

    def _run(
        self, X: Any, given: Rows, named: dict[str, Any] | None
    ) -> tuple[SinglePass | None, Outputs]:
        """Get the model's outputs, with the pass that gave them."""
        if self.estimator is None:
            if not (self.layer is self.outputs is self.position is None):
                raise ValueError("layer=, outputs= and position= need a network. Leave them None.")
            reader = LogitCalibrator(input=self.input, classes=self.classes)
            return None, collect(reader._read_labelled(X, given), self.input)
        options = Options(self.layer, self.batch_size, self.outputs, self.position)
        if named is None or any(empty_parameters(each, "inner_layers") for each in named.values()):
            options = options._replace(inner_layers="auto")
        run = SinglePass(self.estimator, options, self.input)
        return run, run.run(X, given, self.classes)

    def __skbacon_description__(self) -> Description:
        return describe(self.best_estimator_)

    def _repr_html_(self) -> str | None:
        """In a notebook, the verdict and the reliability diagrams."""
        if not hasattr(self, "best_estimator_"):
            return None
        from skbacon._report import page

        return page.as_notebook_html(self._found, self._diagrams)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        html = self._repr_html_()
        if html is None:
            return dict(super()._repr_mimebundle_(**options))
        return {"text/plain": repr(self), "text/html": html}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.estimator is not None
        tags.classifier_tags.poor_score = True  # On scores that say nothing, it learns little.
        return tags


def _by_name(candidates: Any) -> dict[str, Any] | None:
    """Check the user's candidates, and name those of a list after their classes."""
    if candidates is None:
        return None
    named = dict(candidates) if isinstance(candidates, Mapping) else {}
    for each in candidates if isinstance(candidates, list | tuple) else ():
        name = _name_of(each)
        named[f"{name} {len(named) + 1}" if name in named else name] = each
    if not named or RAW in named or not all(hasattr(each, "fit") for each in named.values()):
        raise ValueError(
            "candidates must be a list of unfitted calibrators, such as [LogitCalibrator()], or a "
            f"dict of them by any name but {RAW!r}. Got {candidates!r:.80}."
        )
    return named


def _name_of(model: Any) -> str:
    model = innermost(model)[0]
    return str(getattr(model, "__name__", type(model).__name__))


def _suited(named: dict[str, Any] | None, input_format: InputFormat) -> dict[str, Any]:
    """The candidates, each able to take these outputs."""
    if named is None:
        named = score_calibrators(input_format.input)
        if input_format.layer is not None:
            named[GEOMETRIC] = GeometricCalibrator()
    return {name: _suit(each, input_format) for name, each in named.items()}


def _suit(calibrator: Any, input_format: InputFormat) -> Any:
    parameters = calibrator.get_params()
    networks = [value for key, value in parameters.items() if key.split("__")[-1] == "network"]
    if any(each is not None for each in networks):
        raise ValueError(
            "Give the model to AutoCalibrator, and leave each candidate's network out."
        )
    takes_angles = any(
        isinstance(each, BaconClassifier) for each in (calibrator, *parameters.values())
    )
    if input_format.layer is None and (networks or takes_angles):
        raise ValueError(
            f"The candidate {_name_of(calibrator)} needs a model with a linear output layer. For "
            "scores, use TemperatureScaler() or LogitCalibrator()."
        )
    kinds = {key: input_format.input for key in parameters if key.split("__")[-1] == "input"}
    calibrator = clone(calibrator).set_params(**kinds)
    if input_format.layer is None or networks:
        return calibrator
    return make_pipeline(AngleTransformer() if takes_angles else LogitTransformer(), calibrator)
