"""The calibrator that also looks at a row's other columns."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import narwhals as nw
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import bdtrc
from sklearn.utils.validation import check_is_fitted

from skbacon._calibration.base import Calibrator
from skbacon._calibration.geometric.base import MAX_ROWS
from skbacon._calibration.geometric.logit import LogitCalibrator
from skbacon._calibration.subgroups.fit import fit_subgroups
from skbacon._calibration.subgroups.tables import (
    apply_tables,
    drop_unused_categories,
    list_effects,
    used_columns,
)
from skbacon._calibration.subgroups.visits import link_visits
from skbacon._core.arrays import Array
from skbacon._core.chunks import row_chunks
from skbacon._core.covariates import (
    count_unknown,
    encode_covariates,
    find_covariates,
    find_names,
    hash_rows,
    read_frame,
)
from skbacon._core.description import Description, Source, describe, proba_batches
from skbacon._core.estimator import Estimator, all_or_nothing
from skbacon._core.fingerprints import fingerprint, remember
from skbacon._core.labels import ColumnNames, as_labels, find_columns
from skbacon._core.meta_estimator import Wrapper
from skbacon._core.microaggregation import MIN_ROWS_IN_MEAN
from skbacon._core.naming import public
from skbacon._core.own_rows import watch_own_rows
from skbacon._core.related import link_rows
from skbacon._core.rows import Rows, Step, Stream
from skbacon._core.validation import as_floats
from skbacon._core.warnings import silenced, warn_caller

# Each column costs some time whatever its length, so many rows are encoded at once.
_ENCODED_ROWS = 2**16
# A warning of unknown values takes this many rows, since fewer may all be of one new site, and a
# rise with a p-value under this.
_ROWS_TO_WARN = 10
_P_VALUE_TO_WARN = 1e-6


@public
class SubgroupCalibrator(Calibrator, Wrapper):
    """Calibrate a model's scores, and correct them in the subgroups where they are off.

    A :class:`LogitCalibrator` comes first. Small tables then add to its log odds: one for a
    column, for a pair of columns, or for how far the score can be trusted along a column. Each is
    shrunk by the evidence for it, so useless columns vanish. A category that was rare or absent in
    `fit` gets no correction, and a column of ids gets none at all. It warns if a column that it
    uses comes mostly empty or unknown, and did not in `fit`. It stores no value that under five
    rows have, and of an unused column only the name and the type.

    Fit it on rows that the model was not trained on. It **changes scores by the columns that you
    give it**, which can be unlawful for a protected attribute. :func:`audit_subgroups` only looks.

    Parameters
    ----------
    estimator : estimator, default=None
        A fitted classifier that gives the scores. It gets the columns that it was fitted on, or
        all of ``X`` if it knows no names. It is never refitted, and clones share it.
    scores : str or list of str, default=None
        In place of `estimator`, the columns of ``X`` that hold the scores: one for each class, or
        one for the second of two.
    input : {"logits", "proba", "log_proba"}, default="logits"
        What the columns in `scores` hold, as in :class:`LogitCalibrator`.
    features : list of str, default=None
        The columns that may correct the scores: numbers, categories, booleans, dates and
        durations, with or without missing values. By default, all but `scores`.
    classes : array-like of shape (n_classes,), default=None
        The label of each column in `scores`. By default their names, if those are labels, or else
        the sorted labels of ``y``.

    Attributes
    ----------
    effects_ : DataFrame
        A row for each cell of each table, with the most useful table first: its ``feature``,
        ``subgroup``, ``n_rows`` (0 if under five) and ``label``, which of two is the second. Its
        odds there are multiplied by ``odds_ratio``, and ``slope`` times its log odds'
        distance from `pivot_` is added to them. Columns that do not help are left out.
        The last lines, for ``"all rows"``, make up for the others. A row with an unknown category
        loses them in proportion to how much that column matters.
    pivot_ : float
        The log odds that no slope changes. With more than two classes it is 0, and log odds are
        taken against the most probable class.
    feature_types_ : dict of str to str
        How each feature is read: as a ``"number"``, ``"category"``, ``"boolean"``, ``"date"`` or
        ``"duration"``.
    score_calibrator_ : LogitCalibrator
        The calibrator of the scores alone.
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.

    Examples
    --------
    At one site, the odds are three times what the score says:

    >>> import numpy as np, pandas as pd
    >>> from skbacon import SubgroupCalibrator
    >>> random = np.random.default_rng(0)
    >>> X = pd.DataFrame({"score": random.normal(-2, 1, 9000), "noise": random.random(9000)})
    >>> X["site"] = ["east", "north", "west"] * 3000
    >>> y = X.score + np.log(3) * (X.site == "west") > random.logistic(size=9000)
    >>> model = SubgroupCalibrator(scores="score").fit(X, y)
    >>> model.effects_.query("feature == 'site'")[["subgroup", "odds_ratio"]].round(1)
           subgroup  odds_ratio
    0   site = east         0.6
    1  site = north         0.6
    2   site = west         1.8
    """

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    def __init__(
        self,
        estimator: Any = None,
        *,
        scores: Any = None,
        input: str = "logits",
        features: Any = None,
        classes: ArrayLike | None = None,
    ) -> None:
        self.estimator = estimator
        self.scores = scores
        self.input = input
        self.features = features
        self.classes = classes

    @all_or_nothing
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Calibrate the scores, and fit the tables.

        Parameters
        ----------
        X : DataFrame
            From pandas or polars. Columns are found by name, here and in later calls.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.
        groups : array-like of shape (n_samples,), default=None
            Related rows, such as a patient's visits, share a group and count as less evidence.
            Without it, they are found by the features that repeat in them.

        Returns
        -------
        self
            The fitted calibrator.
        """
        stream = self._read_labelled(X, Rows.read(y, sample_weight, groups))
        rows = stream.collect()
        self._fit(stream.replay(rows))
        self._finish(rows)
        return self

    @property
    def effects_(self) -> pd.DataFrame:
        check_is_fitted(self, "classes_")
        return list_effects(self._map, self._columns, self.classes_)

    def _read_labelled(self, X: Any, given: Rows) -> Stream:
        if (self.estimator is None) == (self.scores is None or not np.size(self.scores)):
            raise ValueError(
                "Say where the scores come from: pass either a fitted estimator, or scores= with "
                "the names of their columns."
            )
        frame = read_frame(X, "X")
        as_labels(given.labels)
        given.check_length(len(frame))
        if self.estimator is None:
            self._score_names = find_names(frame, self.scores, "scores")
            self._input = self.input
            names = ColumnNames(self.classes)
        else:
            self._score_names = []
            self._input = "proba"
            self._wrap()
            names = ColumnNames(self.estimator.classes_)
        others = [name for name in frame.columns if name not in self._score_names]
        features = others if self.features is None else find_names(frame, self.features, "features")
        min_count = MIN_ROWS_IN_MEAN / (1 if given.weights is None else given.weights.max())
        self._columns = find_covariates(frame, features, min_count)
        self.feature_types_ = {column["name"]: column["kind"] for column in self._columns}
        self.feature_names_in_ = np.array(frame.columns, object)
        self.n_features_in_ = frame.shape[1]
        scores = self._read_scores(X, frame)
        rows = Rows(scores, covariates=encode_covariates(frame, self._columns))
        return Stream(given.attach([rows]), len(frame), max(scores.shape[1], 2), names)

    def _fit(self, stream: Stream) -> None:
        rows = stream.collect()
        proba = self._fit_scores(stream, rows)
        if rows.groups is None:
            rows = rows._replace(groups=self._find_subjects(rows, proba))
            if rows.groups is not None:
                proba = self._fit_scores(stream, rows)
        is_counted = rows.weights > 0
        rows = rows.take(is_counted)
        y = find_columns(rows.labels, self.classes_)
        self._map = fit_subgroups(rows._replace(scores=proba[is_counted], labels=y), self._columns)
        self.pivot_ = self._map["pivot"]

    def _fit_scores(self, stream: Stream, rows: Rows) -> Array:
        """Fit the calibrator of the scores alone, and return its probabilities."""
        calibrator = LogitCalibrator(input=self._input, classes=stream.column_names.declared)
        scores = self._with_names(rows.scores)
        if stream.n_columns == 2:
            calibrator.fit(scores, rows.labels, rows.weights, rows.groups)
            proba = calibrator.predict_proba(scores)
        else:
            # With more classes it searches its own rows, so only cross-fitted errors are typical.
            proba = calibrator.fit_predict_proba(scores, rows.labels, rows.weights, rows.groups)
        self.score_calibrator_ = calibrator
        self._set_classes(describe(calibrator).classes)
        return proba

    def _find_subjects(self, rows: Rows, proba: Array) -> Array | None:
        """Group one subject's rows, if the columns show any subject to have several."""
        y = find_columns(rows.labels, self.classes_)
        errors = (y[:, None] == np.arange(len(self.classes_))) - proba
        # Equal rows are left to count as a weight does.
        equal = pd.factorize(hash_rows(rows.scores, rows.covariates, y[:, None]))[0]
        first = np.unique(equal, return_index=True)[1]
        table = np.c_[rows.scores[first, -1], rows.covariates[first]]
        subjects = link_visits(table, y[first], errors[first, 1:])
        return None if subjects is None else subjects[equal]

    def _units(self, rows: Rows) -> Array:
        if rows.groups is not None:
            return super()._units(rows)
        with silenced():
            proba = self.score_calibrator_.predict_proba(self._with_names(rows.scores))
        subjects = self._find_subjects(rows, proba)
        if subjects is None:
            return link_rows(np.c_[rows.scores, rows.covariates], rows.labels)
        return subjects

    def _cross_fit_rows(self, stream: Stream, rows: Rows) -> Array:
        proba = super()._cross_fit_rows(stream, rows)
        self._finish(rows)
        return proba

    def _finish(self, rows: Rows) -> None:
        """Forget what the tables do not use. Folds need it until then."""
        self._map, self._columns, covariates = drop_unused_categories(
            self._map, self._columns, rows.covariates
        )
        keys = _row_keys(rows._replace(covariates=covariates))
        self._known_rows = remember(fingerprint(keys), None, MAX_ROWS)
        shares = count_unknown(covariates, self._columns) / rows.n_rows
        is_used = np.isin(np.arange(len(shares)), used_columns(self._map))
        self._unknown_shares = shares * is_used

    def __skbacon_description__(self) -> Description:
        inner = describe(self.score_calibrator_)
        if self._score_names:
            source = inner.source._replace(features=self.feature_types_)
        else:
            self._wrapped()
            source = Source()
        return Description(
            inner.classes,
            self._read,
            [*inner.steps, Step(apply_tables, self._map)],
            source,
            priors=inner.priors,
            implied_priors=inner.implied_priors,
        ).refusing_export(self, "It reads a data frame. Store it with save_calibrator.")

    def _read(self, X: Any, *, in_order: bool = True) -> Stream:
        frame = read_frame(X, "X")
        scores = self._read_scores(X, frame)
        inner = describe(self.score_calibrator_)

        def batches() -> Iterator[Rows]:
            n_unknown = np.zeros(len(self._columns), int)
            for chunk in row_chunks(len(frame), 1, values=_ENCODED_ROWS):
                rows = inner.read(self._with_names(scores[chunk])).collect()
                covariates = encode_covariates(frame[chunk], self._columns)
                n_unknown += count_unknown(covariates, self._columns)
                yield rows._replace(covariates=covariates)
            self._warn_of_unknown(n_unknown, len(frame))

        stream = Stream(batches(), len(frame), len(self.classes_))
        return watch_own_rows(stream, self._known_rows, _row_keys, warns=False)

    def _warn_of_unknown(self, counts: Array, n_rows: int) -> None:
        if n_rows < _ROWS_TO_WARN:
            return
        for index in used_columns(self._map):
            count = counts[index]
            usual = self._unknown_shares[index]
            if count > n_rows / 2 and bdtrc(count - 1, n_rows, usual) < _P_VALUE_TO_WARN:
                column = self._columns[index]
                problem = "empty or an unknown category" if column["categories"] else "empty"
                warn_caller(
                    f"The column {column['name']!r} is {problem} in {count / n_rows:.0%} of the "
                    f"rows, against {usual:.0%} of those that were calibrated on. They lose the "
                    "correction for their true values, so check how the column is filled."
                )

    def _read_scores(self, X: Any, frame: nw.DataFrame[Any]) -> Array:
        if not len(frame):
            raise ValueError("X has no rows.")
        if self._score_names:
            names = find_names(frame, self._score_names, "scores")
            return np.column_stack(
                [as_floats(frame.get_column(name).to_numpy(), f"X[{name!r}]") for name in names]
            )
        if hasattr(self.estimator, "feature_names_in_"):
            names = find_names(frame, self.estimator.feature_names_in_, "The estimator")
            X = frame.select(names).to_native()
        return np.concatenate(list(proba_batches(self.estimator, X)))

    def _with_names(self, scores: Array) -> Any:
        """The scores under their columns' names, which may be the labels of their classes."""
        return pd.DataFrame(scores, columns=self._score_names) if self._score_names else scores

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["estimator"] is None:  # Wrapper would try to describe it.
            Estimator.__setstate__(self, state)
        else:
            super().__setstate__(state)


def _row_keys(rows: Rows) -> Array:
    """Vectors that tell rows apart even where their scores tie."""
    hashes = hash_rows(rows.scores.astype(np.float32), rows.covariates)
    return hashes.view(np.uint16).reshape(len(hashes), -1) + 1.0
