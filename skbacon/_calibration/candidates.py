"""Calibrate the candidates of a query, from their own scores and those of their rivals.

Three small regressions do it:

1. A softmax within each query (a conditional logit) gives each candidate its share.
2. Where several may be right, a logistic regression turns score and share into a probability.
3. Where none may be right, a logistic regression on the query gives the chance that any is.
"""

from typing import Any, NamedTuple, Self, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit, logit
from sklearn.utils.validation import check_is_fitted

from skbacon._calibration.base import Classifier
from skbacon._core.arrays import Array
from skbacon._core.chunks import sum_by
from skbacon._core.covariates import find_names, read_frame
from skbacon._core.description import Description, Source
from skbacon._core.estimator import all_or_nothing
from skbacon._core.labels import Classes, as_labels, preview
from skbacon._core.logistic import damped_newton, fit_logistic
from skbacon._core.naming import public
from skbacon._core.rows import Rows, Stream
from skbacon._core.validation import INPUTS, as_floats, check_option, check_scores

# A score this many times the usual range under the usual ones, such as −9999, stands for no score.
_MARK_DISTANCE = 3
_MIN_DISTINCT_SCORES = 10
# In standard deviations. A score beyond the first counts as there for the mean of its rivals, and
# one beyond the second for itself too.
_MAX_RIVAL_SCORE = 10
_MAX_SCORE = 1e6
# No probability is nearer to 0 or 1 than this.
_LEAST_PROBA = 1e-15
# The penalties on standardised terms: the first of a regression, which would do alone, and the
# others. One query's candidates err together, so theirs grows with the length of the lists.
_MAIN_RIDGE = 0.02
_OTHER_RIDGE = 2.0
# So few coefficients need no more rows than this, unless that leaves few queries or right rows.
_MAX_ROWS = 300_000
_MIN_QUERIES = 500
_MIN_RIGHT = 2000
# In nats for each row.
_TOLERANCE = 1e-7


@public
class CandidateCalibrator(Classifier):
    """Give each of a query's candidates the chance that it is right.

    It suits a reranker's documents, a word's senses or a question's answers. A score is read
    beside those of its rivals, so pass all of a query's candidates at once, in any order. Lists may
    differ in length. Where every query of `fit` has exactly one right candidate, a query's
    probabilities sum to 1, and with at most one, to at most 1. It stores no row.

    Parameters
    ----------
    scores : str or list of str, default="score"
        The column of ``X`` that has the score. Those of several rankers are combined.
    query : str, default="query"
        The column that names each row's query.
    input : {"logits", "proba", "log_proba"}, default="logits"
        What the scores are. Any number that ranks, such as a similarity, a distance or BM25, is a
        logit. A value of −inf, or one far under all the others in `fit`, stands for no score.

    Attributes
    ----------
    n_right_ : {"one", "at most one", "any"}
        How many right candidates the queries of `fit` had.
    classes_ : ndarray of shape (2,)
        0 and 1, or False and True.

    Examples
    --------
    A score of 5 is likely to be right beside a 2, and not beside an 8:

    >>> import numpy as np
    >>> import pandas as pd
    >>> from skbacon import CandidateCalibrator
    >>> random = np.random.default_rng(0)
    >>> scores = random.normal(5, 2, (2000, 3))
    >>> y = np.eye(3, dtype=int)[(scores + random.gumbel(size=(2000, 3))).argmax(1)]
    >>> X = pd.DataFrame({"query": np.arange(6000) // 3, "score": scores.ravel()})
    >>> model = CandidateCalibrator().fit(X, y.ravel())
    >>> new = pd.DataFrame({"query": ["a", "a", "b", "b"], "score": [5, 2, 5, 8]})
    >>> model.predict_proba(new)[:, 1].round(2)
    array([0.96, 0.04, 0.04, 0.96])
    """

    def __init__(
        self, *, scores: Any = "score", query: Any = "query", input: str = "logits"
    ) -> None:
        self.scores = scores
        self.query = query
        self.input = input

    @all_or_nothing
    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Fit on queries that the ranker was not trained on.

        Parameters
        ----------
        X : DataFrame
            A row for each candidate, with its query and its score. Other columns are ignored.
        y : array-like of shape (n_samples,)
            1 or True for the candidates that are right, and 0 or False for the others.

        Returns
        -------
        self
            The fitted calibrator.
        """
        check_option("input", self.input, *INPUTS)
        self._score_names = find_names(read_frame(X, "X"), self.scores, "scores")
        self._query = self.query
        self._input = self.input
        scores, lists, _ = self._read_lists(X)
        labels = as_labels(y, len(scores))
        classes = np.unique(labels)
        if classes.tolist() != [0, 1]:
            raise ValueError(
                f"y must say which candidates are right, with both 0 and 1, but has "
                f"{preview(classes)}. For grades or names, pass a comparison, such as y >= 2."
            )
        self._set_classes(Classes.of_columns(classes))
        self._map = fit_candidates(scores, lists, (labels == 1).astype(np.float64))
        self.n_right_ = "one" if self._map["any"] is None else "at most one"
        if self._map["each"] is not None:
            self.n_right_ = "any"
        return self

    def predict_none(self, X: Any) -> pd.Series:
        """Return the chance that none of a query's candidates is right.

        Parameters
        ----------
        X : DataFrame
            All the candidates of each query.

        Returns
        -------
        Series
            Indexed by the sorted queries. It is 0 if `n_right_` is ``"one"``.
        """
        check_is_fitted(self, "classes_")
        scores, lists, names = self._read_lists(X)
        _, has_any = apply_candidates(self._map, scores, lists)
        return pd.Series(1 - has_any, pd.Index(names, name=self._query), name="none")

    def __skbacon_description__(self) -> Description:
        source = Source(
            input=self._input,
            column_labels=self.classes_[1:],
            column_names=np.array(self._score_names, object),
            features={self._query: "category"},
        )
        described = Description(self._classes, self._read, [], source, needs_all_rows=True)
        return described.refusing_export(self, "It reads a data frame. Use save_calibrator.")

    def _groups_of(self, X: Any) -> Array:
        """Each row's query. A decision rule takes them for its groups, also before `fit`."""
        return _read_queries(X, getattr(self, "_query", self.query))[0]

    def _read(self, X: Any, *, in_order: bool = True) -> Stream:
        scores, lists, _ = self._read_lists(X)
        proba, _ = apply_candidates(self._map, scores, lists)
        log_proba = np.log(np.c_[1 - proba, proba].clip(_LEAST_PROBA))
        return Stream([Rows(log_proba)], len(proba), 2)

    def _read_lists(self, X: Any) -> tuple[Array, "Lists", Array]:
        """The scores as logits, the lists that they form, and the queries' names."""
        frame = read_frame(X, "X")
        queries, names = _read_queries(frame, self._query)
        columns = []
        for name in find_names(frame, self._score_names, "scores"):
            scores = as_floats(frame.get_column(name).to_numpy(), f"X[{name!r}]").astype(np.float64)
            shown = scores if self._input == "proba" else np.where(scores == -np.inf, -1, scores)
            check_scores(shown[:, None], self._input, f"X[{name!r}]")
            columns.append(_as_logits(scores) if self._input == "proba" else scores)
        return np.column_stack(columns), Lists.of(queries), names

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def _read_queries(X: Any, name: Any) -> tuple[Array, Array]:
    """Each row's query as a number, and the sorted names."""
    frame = read_frame(X, "X")
    find_names(frame, [name], "query")
    if not len(frame):
        raise ValueError("X has no rows.")
    queries, names = pd.factorize(frame.get_column(name).to_numpy(), sort=True)
    if queries.min() < 0:
        raise ValueError(f"X[{name!r}] has missing values. Name each candidate's query.")
    return queries, names


def _as_logits(proba: Array) -> Array:
    """A probability of 0 is no score, and one of 1 is the highest that float32 can tell from it."""
    return np.asarray(logit(np.where(proba < 1, proba, 1 - np.finfo(np.float32).epsneg)))


class Lists(NamedTuple):
    """Which rows are one query's candidates."""

    # Each row's query, numbered from 0, and each query's number of rows.
    queries: Array
    sizes: Array

    @classmethod
    def of(cls, queries: Array) -> "Lists":
        """From each row's query."""
        return cls(queries, np.bincount(queries))

    def sum(self, values: Array) -> Array:
        """For each query."""
        return np.bincount(self.queries, values)

    def max(self, values: Array) -> Array:
        """For each query."""
        highest = np.full(len(self.sizes), -np.inf)
        np.maximum.at(highest, self.queries, values)
        return highest

    def log_softmax(self, logits: Array) -> tuple[Array, Array]:
        """Each row's log share of its query, and each query's log of the sum of exponentials."""
        highest = self.max(logits)
        gaps = logits - highest[self.queries]
        log_sums = np.log(self.sum(np.exp(gaps)))
        return gaps - log_sums[self.queries], highest + log_sums


class Regression(TypedDict):
    """A logistic regression. Each term is held within a range around the fitted ones."""

    low: Array
    high: Array
    coefficients: Array
    intercept: float


class CandidateMap(TypedDict):
    """The three regressions. Those that the labels make needless are None."""

    # For each column of scores. One under `least` is no score, and counts as `floor` once scaled.
    least: Array
    centre: Array
    scale: Array
    floor: Array
    softmax: Array
    each: Regression | None
    any: Regression | None


def fit_candidates(scores: Array, lists: Lists, y: Array) -> CandidateMap:
    """Fit on a column of scores for each ranker. `y` holds 0 and 1 as floats."""
    least, centre, scale, floor = np.transpose([_fit_scale(column) for column in scores.T])
    state = CandidateMap(
        least=least,
        centre=centre,
        scale=scale,
        floor=floor,
        softmax=np.empty(0),
        each=None,
        any=None,
    )
    n_right = lists.sum(y)
    has_several = n_right.max() > 1
    is_always_one = (n_right == 1).all()
    if len(y) > _MAX_ROWS:
        is_kept = _sample_queries(lists, max(_MAX_ROWS / len(y), _MIN_RIGHT / y.sum()))
        scores = scores[is_kept]
        y = y[is_kept]
        lists = Lists.of(pd.factorize(lists.queries[is_kept])[0])

    terms = _score_terms(state, scores)
    state["softmax"] = _fit_softmax(terms, lists, y)
    logits = terms @ state["softmax"]
    proba = None
    if has_several:
        row_terms = _row_terms(terms, logits, lists)
        each = _fit_regression(row_terms, y, _OTHER_RIDGE * np.sqrt(lists.sizes.mean()))
        state["each"] = each
        proba = _apply_regression(each, row_terms)
    if not is_always_one:
        query_terms = _query_terms(terms, logits, lists, proba)
        state["any"] = _fit_regression(query_terms, lists.max(y), _OTHER_RIDGE)
    return state


def apply_candidates(state: CandidateMap, scores: Array, lists: Lists) -> tuple[Array, Array]:
    """The chance that each row is right, and that any of each query's is."""
    terms = _score_terms(state, scores)
    logits = terms @ state["softmax"]
    proba = None
    if state["each"] is not None:
        proba = _apply_regression(state["each"], _row_terms(terms, logits, lists))
    has_any = np.ones(len(lists.sizes))
    if state["any"] is not None:
        has_any = _apply_regression(state["any"], _query_terms(terms, logits, lists, proba))
    if proba is None:
        return has_any[lists.queries] * np.exp(lists.log_softmax(logits)[0]), has_any
    # However the candidates depend on one another, these bounds hold.
    return proba, has_any.clip(lists.max(proba), lists.sum(proba))


def _sample_queries(lists: Lists, share: float) -> Array:
    """A mask of the rows of this share of the queries."""
    n_queries = len(lists.sizes)
    is_drawn = np.random.default_rng(0).permutation(n_queries) < max(
        share * n_queries, _MIN_QUERIES
    )
    return np.asarray(is_drawn[lists.queries])


def _fit_scale(scores: Array) -> tuple[float, float, float, float]:
    """One column's `least`, `centre`, `scale` and `floor`. None of them is a row's score."""
    distinct = np.unique(scores[scores > -np.inf])
    least = -np.inf
    if len(distinct) >= _MIN_DISTINCT_SCORES:
        # A mark counts once here, however many rows have it.
        n_outer = len(distinct) // 100 + 1
        low, high = distinct[[n_outer, -n_outer]]
        least = low - _MARK_DISTANCE * (high - low)
    ordinary = scores[scores > least]
    if not len(ordinary):
        raise ValueError("Every score is −inf, or a probability of 0. Check the column.")
    centre = ordinary.mean()
    scale = ordinary.std() or 1.0
    floor = np.floor((ordinary.min() - centre) / scale)
    has_marks = distinct[0] <= least
    least = centre + scale * np.floor((least - centre) / scale + 1) if has_marks else -np.inf
    return least, centre, scale, floor


def _score_terms(state: CandidateMap, scores: Array) -> Array:
    """For each ranker the standardised score, and then for each whether there is none."""
    is_missing = scores <= state["least"]
    with np.errstate(over="ignore"):
        scaled = ((scores - state["centre"]) / state["scale"]).clip(-_MAX_SCORE, _MAX_SCORE)
    return np.asarray(np.c_[np.where(is_missing, state["floor"], scaled), is_missing])


def _fit_softmax(terms: Array, lists: Lists, y: Array) -> Array:
    """The coefficients under which each right candidate has the largest share of its query."""
    n_queries = len(lists.sizes)
    n_right = lists.sum(y)
    # Only differences within a query count, and they may be small beside those between queries.
    means = sum_by(lists.queries, terms, n_queries) / lists.sizes[:, None]
    centred = terms - means[lists.queries]
    n_rankers = terms.shape[1] // 2
    spread = np.r_[centred[:, :n_rankers].std(0), np.ones(n_rankers)]
    spread[spread < 1e-9] = 1
    centred /= spread
    ridge = np.repeat([_MAIN_RIDGE, _OTHER_RIDGE / 10], n_rankers)

    def loss(coefficients: Array) -> float:
        log_shares, _ = lists.log_softmax(centred @ coefficients)
        return float(ridge @ coefficients**2 / 2 - y @ log_shares)

    def newton_step(coefficients: Array) -> Array:
        shares = np.exp(lists.log_softmax(centred @ coefficients)[0])
        expected = shares * n_right[lists.queries]
        mean_terms = sum_by(lists.queries, centred, n_queries, shares)
        hessian = centred.T * expected @ centred - mean_terms.T * n_right @ mean_terms
        gradient = (expected - y) @ centred + ridge * coefficients
        return np.asarray(np.linalg.lstsq(hessian + np.diag(ridge), gradient)[0])

    start = np.zeros(terms.shape[1])
    return np.asarray(damped_newton(loss, newton_step, start, _TOLERANCE * len(y)) / spread)


def _row_terms(terms: Array, logits: Array, lists: Lists) -> Array:
    """The scores, and then the share's log odds, the rank, and what is known of the list."""
    log_shares, _ = lists.log_softmax(logits)
    rivals_share = (-np.expm1(log_shares)).clip(1e-3)
    ranks = pd.Series(-logits).groupby(lists.queries).rank().to_numpy()
    of_list = _list_terms(terms, logits, lists)[lists.queries]
    return np.asarray(np.c_[terms, log_shares - np.log(rivals_share), np.log(ranks), of_list])


def _query_terms(terms: Array, logits: Array, lists: Lists, proba: Array | None) -> Array:
    """First the log odds that any is right, if the candidates were independent or exclusive."""
    if proba is None:
        main = lists.log_softmax(logits)[1]
    else:
        log_none = lists.sum(np.log1p(-proba.clip(_LEAST_PROBA, 1 - _LEAST_PROBA)))
        main = np.log(-np.expm1(log_none)) - log_none
    return np.asarray(np.c_[main, _list_terms(terms, logits, lists)])


def _list_terms(terms: Array, logits: Array, lists: Lists) -> Array:
    """For each query: its best logit, its log length, and each ranker's mean score."""
    scores = terms[:, : terms.shape[1] // 2].clip(-_MAX_RIVAL_SCORE, _MAX_RIVAL_SCORE)
    means = sum_by(lists.queries, scores, len(lists.sizes)) / lists.sizes[:, None]
    return np.asarray(np.c_[lists.max(logits), np.log(lists.sizes), means])


def _fit_regression(terms: Array, y: Array, ridge: float) -> Regression:
    """The first term is nearly free, and `ridge` holds the others back."""
    centre = terms.mean(0)
    spread = terms.std(0)
    varies = spread > 1e-9
    spread[~varies] = 1
    # Under one penalty of 1, a term that is multiplied by c has a penalty of 1 / c².
    factors = np.r_[_MAIN_RIDGE, np.full(len(centre) - 1, ridge)] ** -0.5 * varies / spread
    design = np.c_[(terms - centre) * factors, np.full(len(y), _MAIN_RIDGE**-0.5)]
    # Half a row of each label keeps the fit finite where all have the same one.
    soft = (y * len(y) + 0.5) / (len(y) + 1)
    base = float(logit(soft.mean()))
    fitted = fit_logistic(
        design, soft, np.ones(len(y)), offset=base, ridge=1.0, tolerance=_TOLERANCE * len(y)
    )
    coefficients = fitted[:-1] * factors
    reach = np.ceil(np.abs(terms - centre).max(0) / spread + 1) * spread
    return Regression(
        low=centre - reach,
        high=centre + reach,
        coefficients=coefficients,
        intercept=float(base + fitted[-1] * _MAIN_RIDGE**-0.5 - coefficients @ centre),
    )


def _apply_regression(state: Regression, terms: Array) -> Array:
    held = terms.clip(state["low"], state["high"])
    return np.asarray(expit(held @ state["coefficients"] + state["intercept"]))
