"""The estimator that puts the rows, the evidence and the pool together."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from skbacon._arrays import Array, Batch, from_torch, map_rows, stack_rows
from skbacon._calibrators.base import Calibrator, all_or_nothing, row_max, softmax
from skbacon._calibrators.geometric import pooling
from skbacon._calibrators.geometric.evidence import SOURCES, familiarity
from skbacon._calibrators.geometric.neighbours import References, Search, fit_references
from skbacon._calibrators.geometric.queries import Query, Space, fit_space, make_queries, project
from skbacon._calibrators.geometric.rows import N_FOLDS, Rows, cluster, plain_folds, select_rows
from skbacon._calibrators.priors import count_shares, log_ratio, read_priors
from skbacon._calibrators.tempering import fit_beta
from skbacon._labels import as_groups, as_labels, preview, warn_if_mislabelled
from skbacon._network.layer import OutputLayer, logits
from skbacon._network.step import NetworkStep
from skbacon._network.vectors import map_vectors, network_labels
from skbacon._validation import check_count, check_option
from skbacon._warnings import warn_caller

# The most rows times classes that the pool is fitted on.
_POOL_VALUES = 2**23


class GeometricCalibrator(Calibrator, NetworkStep):
    """Pool a network's logits with what the direction of its decision vector says.

    It starts from temperature scaling, and adds evidence such as the angles to each
    class's nearest calibration vectors. The weights are fitted on cross-fitted evidence,
    and shrink to zero when rows are few or the geometry says nothing.

    Fit it on rows that the network was not trained on. It **can change the predicted
    class**, and it **stores calibration vectors**, so a saved model is as private as they.

    Parameters
    ----------
    network : object, default=None
        A trained network of any kind that :func:`decision_vectors` takes. It is never
        trained, and clones share it. Leave it None only inside :class:`HoldoutCalibrator`.
    priors : "uniform", dict, Series or array-like, default=None
        The class shares to expect, which need not sum to 1. A sequence follows
        `classes_`. By default, the shares in ``y``.
    classes : array-like of shape (n_classes,), default=None
        The label of each of the network's outputs. By default the network's own labels,
        or else the sorted labels of ``y``.
    layer : str or torch.nn.Module, default=None
        The output layer or its name. Found and verified by default.
    batch_size : int, default=256
        Rows for each forward pass of a torch network.
    keep_prediction : bool, default=False
        Always predict the network's class. Where another would win, the network's is
        raised to just above it.
    max_references : int, default=20000
        The most calibration rows to use and to store. Common classes give up rows first.
    evidence : sequence of str, default=None
        The sources to pool, for an ablation. By default all: ``"length"``,
        ``"remoteness"``, ``"discriminant"``, ``"centroid"``, ``"nearest"``,
        ``"density"`` and ``"vote"``.

    Attributes
    ----------
    weights_ : dict of str to float
        The weight of the temperature-scaled ``"logits"``, and that of each source, rescaled
        to the logits' spread. Temperature scaling is 1 for the logits and 0 for the rest.
    bias_ : ndarray of shape (n_classes,)
        What is added to each class's score.
    gain_ : float
        The share of temperature scaling's log loss that the pool saves on the
        cross-fitted calibration rows.
    temperature_ : float
        The temperature that it starts from.
    priors_ : ndarray of shape (n_classes,)
        The class shares that the probabilities assume. Without `priors`, a class of fewer
        than 10 rows is the exception: it keeps part of the share that the network gives it.
        :class:`PriorAdapter` allows for that.
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    output_layer_ : OutputLayer
        The layer as it was at `fit`. If it changes afterwards, predicting raises.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn.metrics import log_loss
    >>> from skbacon import GeometricCalibrator
    >>> X, y = load_digits(return_X_y=True)
    >>> net = LogisticRegression(max_iter=1000).fit(X[::3], y[::3])
    >>> model = GeometricCalibrator(net).fit(X[1::3], y[1::3])
    >>> before, after = (log_loss(y[2::3], m.predict_proba(X[2::3])) for m in (net, model))
    >>> after < before
    True
    """

    def __init__(
        self,
        network: Any = None,
        *,
        priors: Any = None,
        classes: ArrayLike | None = None,
        layer: Any = None,
        batch_size: int = 256,
        keep_prediction: bool = False,
        max_references: int = 20_000,
        evidence: Sequence[str] | None = None,
    ) -> None:
        self.network = network
        self.priors = priors
        self.classes = classes
        self.layer = layer
        self.batch_size = batch_size
        self.keep_prediction = keep_prediction
        self.max_references = max_references
        self.evidence = evidence

    @all_or_nothing
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Run the network on held-out rows, and weigh the evidence.

        Parameters
        ----------
        X : array-like, tensor, dict, Dataset or DataLoader
            The network's input.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.
        groups : array-like of shape (n_samples,), default=None
            Related rows, such as the frames of one video, share a group and are never each
            other's neighbours. Exact duplicates are found without it.

        Returns
        -------
        self
            The fitted calibrator.
        """
        self._check_options()
        rows, template = self._read_rows(X, y, sample_weight, groups)
        right, confidence = self._fit_temperature(rows)

        n_classes = len(self.classes_)
        space = fit_space(rows.vectors, n_classes)
        points = project(rows.vectors, space)
        # Plain dicts of arrays, so that a saved model names no private class.
        self._space = space._asdict()
        self._references = fit_references(points, rows.y, n_classes)._asdict()

        pool = pooling.plain_pool(len(self._sources), n_classes)
        # The mean and the deviation of each sign of familiarity.
        self._usual = np.array([[0.0, 0.0], [1.0, 1.0]])
        clusters = cluster(points, rows.units)
        if clusters.max() > 0:
            # New rows may be as near the references as other calibration rows are, or lie in
            # clusters of their own. The pool has to serve both, so it is fitted on both.
            views = plain_folds(rows.units, rows.y), clusters % N_FOLDS
            terms, signs, scored = self._cross_fit(rows, points, views, template)
            self._usual = np.stack([signs.mean(0), signs.std(0) + 1e-6])
            if right.any() and not right.all():  # Or the log loss has no minimum.
                worth = pooling.independent_rows(right - confidence, rows.weights, clusters)
                worth *= len(scored) / len(views) / len(rows.y)
                counts = self._references["counts"]
                pool = pooling.fit_pool(terms, rows.y[scored], rows.weights[scored], worth, counts)
        self._coefficients, self.bias_, self.gain_ = pool.coefficients, pool.bias, pool.gain
        self.weights_ = dict(zip(["logits", *self._sources], pool.weights.tolist(), strict=True))
        return self

    def score_samples(self, X: Any) -> Array:
        """Rate how familiar each input is.

        It is the mean of two standard scores: of how near the input lies to one class's
        calibration vectors, and of how far its top logit stands out.

        Parameters
        ----------
        X : array-like, tensor, dict, Dataset or DataLoader
            The network's input.

        Returns
        -------
        ndarray of shape (n_samples,)
            Around 0 for inputs like the calibration rows, and lower for foreign ones.
        """
        check_is_fitted(self, "weights_")
        mean, sd = self._usual
        return self._map_queries(lambda query: ((familiarity(query) - mean) / sd).mean(1), X)

    def _map_scores(self, finish: Callable[[Array], Array], X: Any) -> Array:
        def scores(query: Query) -> Array:
            pooled = np.einsum("s,snk->nk", self._coefficients, self._terms(query))
            pooled += self.bias_ + self._offset
            if self.keep_prediction:
                kept = query.logits.argmax(1)[:, None]
                own = np.take_along_axis(pooled, kept, 1)
                np.put_along_axis(pooled, kept, -np.inf, 1)
                np.put_along_axis(pooled, kept, np.maximum(own, row_max(pooled) + 1e-6), 1)
            return finish(pooled)

        return self._map_queries(scores, X)

    def _map_queries(self, function: Callable[[Query], Array], X: Any) -> Array:
        layer, search = self._sorted_layer(), None

        def on_batch(batch: Batch, _: OutputLayer) -> Array:
            nonlocal search  # The references go to the device once.
            search = search or Search(References(**self._references), batch)
            vectors = from_torch(batch).astype(search.references.points.dtype, copy=False)
            return stack_rows(map(function, self._queries(vectors, layer, search)), len(vectors))

        return self._map_fitted(on_batch, X)

    def _queries(self, vectors: Array, layer: OutputLayer, search: Search) -> Iterator[Query]:
        return make_queries(vectors, layer, self.temperature_, Space(**self._space), search)

    def _terms(self, query: Query) -> Array:
        scores = [SOURCES[name](query) for name in self._sources]
        return pooling.make_terms(query.logits, scores, query.references.counts)

    def _sorted_layer(self) -> OutputLayer:
        layer, order = self.output_layer_, self._order
        return layer if self._is_sorted else OutputLayer(layer.weight[order], layer.bias[order])

    def _check_options(self) -> None:
        check_count("max_references", self.max_references)
        if not isinstance(self.keep_prediction, bool | np.bool_):
            raise ValueError(f"keep_prediction must be a bool, got {self.keep_prediction!r}.")
        if isinstance(self.evidence, str):
            raise ValueError(f"evidence must be a list of names, such as [{self.evidence!r}].")
        self._sources = list(SOURCES if self.evidence is None else self.evidence)
        for name in self._sources:
            check_option("Each source of evidence", name, *SOURCES)

    def _fit_temperature(self, rows: Rows) -> tuple[Array, Array]:
        """Set what the logits alone decide. Return which rows they get right, and how surely."""
        scores = logits(rows.vectors, self._sorted_layer())
        predicted = scores.argmax(1)
        warn_if_mislabelled(predicted, rows.y, len(self.classes_))
        # Copies of a row are no further evidence.
        weights = rows.weights / rows.weights.mean()
        self.temperature_ = 1 / fit_beta(scores, rows.y, weights, predicted)
        scores /= self.temperature_
        shares = pooling.assumed_shares(scores, rows.y, weights)
        self._assumed_priors = shares if self.priors is None else self.priors_
        self._offset = log_ratio(self._assumed_priors, shares)
        return predicted == rows.y, map_rows(lambda chunk: softmax(chunk).max(1), scores)

    def _cross_fit(
        self, rows: Rows, points: Array, views: Sequence[Array], template: Batch
    ) -> tuple[Array, Array, Array]:
        """Score each fold against the others: the terms, the familiarity, and which rows."""
        n_classes, layer = len(self.classes_), self._sorted_layer()
        n_scored = min(len(rows.y), _POOL_VALUES // n_classes)
        shape = len(self._sources) + 2, len(views) * n_scored, n_classes
        terms, signs, scored, filled = np.empty(shape, points.dtype), [], [], 0
        folds = [view == fold for view in views for fold in np.unique(view[:n_scored])]
        for held in tqdm(folds, desc="Cross-fitting", delay=2, leave=False):
            search = Search(fit_references(points[~held], rows.y[~held], n_classes), template)
            scored.append(np.flatnonzero(held[:n_scored]))
            for query in self._queries(rows.vectors[scored[-1]], layer, search):
                terms[:, filled : filled + len(query.logits)] = self._terms(query)
                signs.append(familiarity(query))
                filled += len(query.logits)
        return terms, np.concatenate(signs, dtype=np.float64), np.concatenate(scored)

    def _read_rows(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None, groups: ArrayLike | None
    ) -> tuple[Rows, Batch]:
        """Set the classes and priors. Return the rows, and a batch on the network's device."""
        y, template = as_labels(y), None

        def note_device(batch: Batch, _: OutputLayer) -> Batch:
            nonlocal template
            template = batch
            return batch

        vectors, self.output_layer_ = map_vectors(note_device, self._open(X, reset=True))
        n_classes = len(self.output_layer_.bias)
        declared = network_labels(self.network, self.classes)
        y, weights = self._read_targets(y, sample_weight, (len(vectors), n_classes), declared)
        groups = None if groups is None else as_groups(groups, len(y))

        self.priors_ = count_shares(y, weights, n_classes)
        if (absent := np.bincount(y, weights, n_classes) == 0).any():
            warn_caller(
                f"These classes have no calibration rows: {preview(self.classes_[absent])}. "
                "They keep their temperature-scaled scores. Calibrate on more rows."
            )
        if self.priors is not None:
            self.priors_ = read_priors(self.priors, self.classes_, is_sorted=self._is_sorted)

        used = slice(None) if weights.all() else weights > 0
        groups = None if groups is None else groups[used]
        rows = select_rows(vectors[used], y[used], weights[used], groups, self.max_references)
        return rows, template
