"""List the distinct subgroups in which probabilities are off."""

from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import logit

from skbacon._core.arrays import Array
from skbacon._core.covariates import UNKNOWN, encode_covariates, find_covariates, read_frame
from skbacon._core.labels import find_label
from skbacon._core.naming import public
from skbacon._core.validation import check_count
from skbacon._core.warnings import warn_caller
from skbacon._metrics.audit.conditions import make_families
from skbacon._metrics.audit.counts import MIN_CHANCE
from skbacon._metrics.audit.distinct import Evidence, find_distinct
from skbacon._metrics.events import check_default_event
from skbacon._metrics.forecast import Forecast, groups_of, read_forecast

PREDICTED = "predicted class"
# Of more classes than this, the most expected are audited one by one.
_MAX_CLASSES = 20
_COLUMNS = ["subgroup", "n_rows", "observed", "expected", "ratio", "ratio_low", "ratio_high"]


@public
def audit_subgroups(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    features: Any,
    *,
    labels: ArrayLike | None = None,
    pos_label: Any = None,
    min_rows: int = 50,
    max_findings: int = 10,
    groups: ArrayLike | None = None,
    random_state: Any = None,
) -> pd.DataFrame:
    """Find the subgroups in which more or fewer events occurred than the probabilities expect.

    It tests all rows together, each condition on a column, and each pair of conditions. If the
    probabilities are right, the chance that any ``p_value`` is 0.05 or less is at most 5%. A
    subgroup that is off only because it overlaps a worse one is left out, and so is the same fault
    at another cut.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The labels of rows that neither the model nor its calibrator was fitted on.
    y_proba : array-like of shape (n_samples, n_classes) or (n_samples,)
        The probabilities. A vector is that of `pos_label`.
    features : DataFrame
        The columns to search, from pandas or polars: numbers, categories, booleans, dates and
        durations, with or without missing values. Rows are paired with `y_true` by position.
    labels : array-like of shape (n_classes,), default=None
        The label of each column of `y_proba`.
    pos_label : label, default=None
        The class whose rows are the events. By default the second of two. With more classes, by
        default each of the 20 most expected, and whether the predicted class is right.
    min_rows : int, default=50
        The size of the smallest subgroup to test. Nothing is said of a rarer category.
    max_findings : int, default=10
        The most subgroups to list.
    groups : array-like of shape (n_samples,), default=None
        Related rows, such as a patient's visits, share a group and count as less evidence.
    random_state : int, default=None
        Has no effect: the p-values are computed, not simulated.

    Returns
    -------
    DataFrame
        A row for each subgroup that fails, worst first, or if none does, for those that come
        closest. The columns are ``subgroup``, ``n_rows``, the ``observed`` and ``expected``
        numbers of events, their ``ratio``, its 95% interval from ``ratio_low`` to ``ratio_high``,
        and ``p_value``. The interval and the p-value allow for the whole search. Where several
        classes are audited, ``label`` says whose events were counted.

    Examples
    --------
    A risk of 10% is claimed for all, but it is 30% for women over 79:

    >>> import numpy as np, pandas as pd
    >>> from skbacon import audit_subgroups
    >>> random = np.random.default_rng(0)
    >>> rows = pd.DataFrame({"age": random.integers(16, 96, 5000)})
    >>> rows["sex"] = random.choice(["F", "M"], 5000)
    >>> y = random.random(5000) < np.where((rows.age > 79) & (rows.sex == "F"), 0.3, 0.1)
    >>> table = audit_subgroups(y, np.full(5000, 0.1), rows)
    >>> table.query("p_value <= 0.05")[["subgroup", "n_rows", "observed", "expected"]]
                   subgroup  n_rows  observed  expected
    0  age > 80 and sex = F     484       160      48.4
    """
    check_count("min_rows", min_rows)
    check_count("max_findings", max_findings)
    forecast = read_forecast(y_true, y_proba, labels, pos_label=pos_label)
    frame = read_frame(features, "features")
    if forecast.samples is not None or len(frame) != len(forecast.truth):
        raise ValueError(
            f"features has {len(frame)} rows, but y_true has {len(forecast.truth)} labels. Pass "
            "one row for each label, and audit the labels of a multilabel model one at a time."
        )
    columns = find_covariates(frame, frame.columns, min_rows)
    families = make_families(columns, encode_covariates(frame, columns), min_rows)
    if len(frame) < min_rows:
        warn_caller(f"{len(frame)} rows are fewer than min_rows={min_rows}, so none is audited.")
    elif len(families) == 1:
        warn_caller(
            f"No column sets apart a subgroup of min_rows={min_rows} rows, so only all the rows "
            "together are tested."
        )
    names, happened, chances = _events(forecast, pos_label)
    if pos_label is None and len(names) == 1:
        check_default_event(names[0], happened[:, 0], chances[:, 0])
    log_odds = logit(chances.clip(MIN_CHANCE, 1 - MIN_CHANCE))
    claim = Evidence(happened, log_odds, groups_of(forecast, groups))

    findings, lines = islice(find_distinct(families, claim, min_rows), max_findings), []
    for candidate, rows, log_p, _ in sorted(findings, key=lambda finding: finding.log_p):
        observed, expected, low, high = claim.counts(candidate, rows)
        figures = rows.sum(), observed, expected, *np.divide([observed, low, high], expected)
        lines.append([candidate.text(), *figures, np.exp(min(log_p, 0)), names[candidate.event]])
    table = pd.DataFrame(lines, columns=[*_COLUMNS, "p_value", "label"])
    return table if len(names) > 1 else table.drop(columns="label")


def count_untested(features: Any, min_rows: int) -> dict[Any, int]:
    """For each column, the rows whose category, or missing value, is too rare to be audited."""
    frame, counts = read_frame(features, "features"), {}
    columns = find_covariates(frame, frame.columns, min_rows)
    for column, values in zip(columns, encode_covariates(frame, columns).T, strict=True):
        is_amount = column["kind"] not in ("category", "boolean")
        kinds, sizes = np.unique(np.isnan(values) if is_amount else values, return_counts=True)
        counts[column["name"]] = int(sizes @ ((sizes < min_rows) | (kinds == UNKNOWN)))
    return counts


def _events(forecast: Forecast, pos_label: Any) -> tuple[list[Any], Array, Array]:
    """The name of each event, whether it happened in each row, and its chance there."""
    proba, truth = forecast.proba, forecast.truth
    if pos_label is not None:
        classes = np.array([find_label(pos_label, forecast.labels, "pos_label")])
    elif proba.shape[1] == 2:
        classes = np.array([1])
    else:
        classes = np.argsort(-proba.sum(0), kind="stable")[:_MAX_CLASSES]
    names, happened = forecast.labels[classes].tolist(), truth[:, None] == classes
    chances = proba[:, classes].astype(np.float64)
    if len(classes) == 1:
        return names, happened, chances
    is_right = truth == forecast.predicted
    return [*names, PREDICTED], np.c_[happened, is_right], np.c_[chances, forecast.top]
