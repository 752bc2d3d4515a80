"""The scikit-learn estimator: the stages of the Spark job, on threads in this process."""

import copy
import html
import json
import warnings
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import estimator_html_repr
from sklearn.utils.validation import check_is_fitted, validate_data

from spark_cmdi.core.graph.sparse import DIMENSIONS
from spark_cmdi.core.hierarchy.tree import linkage
from spark_cmdi.core.jit import Array
from spark_cmdi.engines import local
from spark_cmdi.engines.sparse import fit_sparse, predict_sparse
from spark_cmdi.engines.threads import ThreadEngine
from spark_cmdi.errors import InputError
from spark_cmdi.settings import LIBRARY_PRIORS, Blocking, Cells, Level, Neighbours, PointColumns, check_timing
from spark_cmdi.stages.assign import lookups_of
from spark_cmdi.stages.clusters import describe_clusters, tallies_of
from spark_cmdi.stages.divide import check_divisible
from spark_cmdi.stages.engine import concat
from spark_cmdi.stages.figures import partition_figures
from spark_cmdi.stages.job import Job
from spark_cmdi.stages.labels import label, noise_rows
from spark_cmdi.stages.levels import check_level, choose_level
from spark_cmdi.stages.model import Model
from spark_cmdi.stages.numbers import Numbers
from spark_cmdi.stages.rows import STATUSES, Reply, Rows
from spark_cmdi.stages.times import is_instant
from spark_cmdi.stages.values import category_frame
from spark_cmdi.tabular import arrow_columns, features_of, is_table, names_of

if TYPE_CHECKING:
    from spark_cmdi.pipelines.held import HeldRun

_FOR_FEATURES = "lat", "lon", "p", "standardize", "approximate", "time", "time_scale", "max_radius", "balance"
# The metrics that take a square matrix, each with the parameters that it has no use for.
_MATRICES = {
    "distances": (*_FOR_FEATURES, "block_size"),
    "weights": (*_FOR_FEATURES, "n_neighbors", "eps", "kernel", "sigma", "min_weight"),
}


def _held() -> "type[HeldRun]":
    """It imports PySpark, though it starts no Java, and `fit` and `predict` need not wait for that."""
    from spark_cmdi.pipelines.held import HeldRun

    return HeldRun


def _warn_of_unusable(status: Array) -> None:
    if total := np.count_nonzero(status > 1):
        found = list(zip(np.bincount(status).tolist(), STATUSES, strict=False))[2:]
        reasons = ", ".join(f"{count:,} {reason}" for count, reason in found if count)
        warnings.warn(f"{total:,} of {len(status):,} rows are unusable ({reasons}), and get label -1.", stacklevel=3)


def _warn_of_radians(places: Array) -> None:
    def extent(some: Array) -> Array:
        return np.abs(some[np.isfinite(some).all(axis=1)]).max(axis=0, initial=0) / [np.pi / 2, np.pi]

    if extent(places[:1000]).max() <= 1 and 0 < extent(places).max() <= 1:  # The first rows nearly always tell.
        warnings.warn(
            "Every latitude is within ±π/2 and every longitude within ±π, which looks like radians. They are taken "
            "as degrees; convert them with numpy.degrees.",
            stacklevel=4,
        )


def _check_connected(labels: Array, component: Array, wanted: int) -> None:
    """The hierarchy joins everything in the end, but a sparse matrix does not say which of its parts are near."""
    pairs = np.unique(np.column_stack([labels, component])[labels >= 0], axis=0)
    if len(pairs) > wanted:
        raise InputError(
            f"n_clusters is {wanted}, but the matrix has {len(np.unique(pairs[:, 1]))} parts with no "
            "distance between them; ask for at least that many, or give more entries."
        )


class CMDI(ClusterMixin, BaseEstimator):
    """Clusters by decoding information. Given the same rows and settings, its labels are those of `cmdi cluster`.

    Parameters
    ----------
    n_neighbors : int, default=None
        Join each site to this many nearest: 10 unless `eps` is given.
    n_clusters : int or {"auto", "mdl", "cells", "components"}, default="auto"
    metric : str, default="euclidean"
        One of the command's metrics; "haversine" for two columns, latitude and longitude in degrees; or, for a
        square matrix that may be sparse, "distances", or "weights" if it is a graph.
    lat, lon : str, default=None
        Columns of a pandas, polars or Arrow table. Naming them implies "haversine", and the other columns are ignored.
    time : str, default=None
        A column of a table that holds each row's time. It needs `time_scale`.
    prior : {"kmeans", "dbscan", "infomap"} or array of labels, default=None
        Where to start. Labels may also be passed to `fit`; -1 and missing ones start alone.
    n_jobs : int, default=None
        Threads; all cores by default. It never changes the result.
    eps, p, standardize, kernel, sigma, min_weight, approximate, optimizer, min_size, max_size, noise, max_radius,
    top, balance, time_scale, block_size, seed, allow_zero
        As the command's options of the same names.

    Attributes
    ----------
    labels_, cells_ : arrays of int
        Each row's cluster (-1 for noise) and cell. A row that cannot be placed has -1 for both.
    strengths_ : array of float
        The share of each row's edge weight that stays inside its cluster.
    n_clusters_ : int
    clusters_ : pandas.DataFrame
        A run's clusters/. Exemplars are the places of rows.
    zones_ : pandas.DataFrame
        For places, `cluster`, `rows`, `area` and a shapely `geometry`.
    summary_ : dict
        The figures of a run's summary.json.
    trace_ : list of dict
        `di` and `cells` after every round.
    linkage_, leaves_ : arrays
        SciPy's linkage matrix of the hierarchy, and the leaf in it of each row.
    """

    _fitted: local.Fitted
    _source: "HeldRun | None"  # The run that the model was loaded from.
    _finished: "HeldRun | None"  # The run of this level.
    _features: tuple[str, ...]  # The columns of a table that a loaded model reads.

    def __init__(
        self,
        n_neighbors: int | None = None,
        n_clusters: int | str = "auto",
        *,
        eps: float | None = None,
        metric: str = "euclidean",
        lat: str | None = None,
        lon: str | None = None,
        p: float | None = None,
        standardize: bool = False,
        kernel: str = "adaptive",
        sigma: float | None = None,
        min_weight: float = 0.0,
        approximate: bool = False,
        optimizer: str = "refined",
        prior: str | ArrayLike | None = None,
        min_size: int | None = None,
        max_size: int | None = None,
        noise: str = "outliers",
        max_radius: float | None = None,
        top: int | None = None,
        balance: float | None = None,
        time: str | None = None,
        time_scale: float | None = None,
        block_size: int | None = None,
        seed: int = 0,
        allow_zero: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.n_clusters = n_clusters
        self.eps = eps
        self.metric = metric
        self.lat = lat
        self.lon = lon
        self.p = p
        self.standardize = standardize
        self.kernel = kernel
        self.sigma = sigma
        self.min_weight = min_weight
        self.approximate = approximate
        self.optimizer = optimizer
        self.prior = prior
        self.min_size = min_size
        self.max_size = max_size
        self.noise = noise
        self.max_radius = max_radius
        self.top = top
        self.balance = balance
        self.time = time
        self.time_scale = time_scale
        self.block_size = block_size
        self.seed = seed
        self.allow_zero = allow_zero
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self._is_matrix
        tags.input_tags.sparse = True
        return tags

    @property
    def _is_graph(self) -> bool:
        return self.metric == "weights"

    @property
    def _is_matrix(self) -> bool:
        return self.metric in _MATRICES

    @property
    def _is_geo(self) -> bool:
        return self.metric == "haversine" or PointColumns(lat=self.lat, lon=self.lon).lat is not None

    @property
    def _engine(self) -> ThreadEngine:
        return ThreadEngine(self.n_jobs if (self.n_jobs or 0) > 0 else None)

    @property
    def _model(self) -> Model:
        return self._fitted.model

    def _values(self) -> dict[str, Any]:
        """The parameters, as the command's options."""
        values = self.get_params() | {"k": self.n_neighbors, "clusters": str(self.n_clusters), "prior": None}
        if self.metric in ("haversine", *_MATRICES):
            del values["metric"]
        return values | {"features": () if self._is_geo else tuple(getattr(self, "feature_names_in_", ()))}

    def _check_metric(self) -> None:
        if self.metric == "precomputed":
            raise InputError(
                "metric='precomputed' does not say whether a large entry means near or far. Give metric='distances' "
                "for a matrix of distances, or metric='weights' for the edge weights of a graph."
            )
        defaults = CMDI().get_params()
        for name in _MATRICES.get(self.metric, ()):
            if getattr(self, name) != defaults[name]:
                raise InputError(f"{name} does not apply to metric={self.metric!r}; leave it out.")

    def _checked(self, X: Any, reset: bool) -> Any:
        """A matrix, which is sparse only if it is square or too wide to be made dense."""
        names = [self.lat, self.lon] if self.lat and self.lon else () if reset else self._features
        if self.time and not names:
            names = [name for name in names_of(X) if name != self.time]
        X = features_of(X, names if reset or is_table(X) else ())
        if self.metric == "hamming" and np.ndim(X) == 2 and not issparse(X):
            X = category_frame(X)
        X = validate_data(
            self, X, reset=reset, dtype=[np.float64, np.float32], accept_sparse=["csr", "coo"][: 1 + self._is_graph],
            ensure_all_finite=not self._is_geo, ensure_non_negative=self._is_matrix,
        )  # fmt: skip
        if issparse(X) and not self._is_matrix and X.shape[1] <= DIMENSIONS:
            X = X.toarray()
        if self._is_geo and X.shape[1] != 2:
            raise InputError(f"X has {X.shape[1]} columns; for haversine give two, latitude and longitude in degrees.")
        if self._is_matrix and X.shape[0] != X.shape[1]:
            raise InputError(f"The matrix has shape {X.shape}; for metric={self.metric!r} give a square one.")
        if self._is_geo:
            _warn_of_radians(X)
        return X

    def _times(self, X: Any) -> pa.ChunkedArray | None:
        return arrow_columns(X, [self.time]).column(0) if self.time else None

    def _job(self, columns: int, prior: Any, weighted: bool, time: pa.ChunkedArray | None) -> Job:
        values = self._values()
        values["prior"] = prior if prior is None or isinstance(prior, str) else "labels"
        utc = time is not None and is_instant(time.type)
        job = Job(Neighbours.pick(values), Cells.pick(values), Blocking.pick(values), self._is_geo, 1, weighted, utc)
        job = replace(job, dimensions=0) if self._is_graph else job.with_columns(columns)
        if isinstance(prior, str) and job.labelled:
            raise InputError(f"The prior is {prior!r}; give kmeans, dbscan, infomap or an array of labels.")
        check_level(Level.pick(values), job.cells.max_size)
        check_divisible(Level.pick(values), job)
        return job

    def fit(
        self, X: ArrayLike, y: None = None, *, prior: ArrayLike | None = None, count: ArrayLike | None = None,
        weight: ArrayLike | None = None, previous: "CMDI | str | PathLike | None" = None,
    ) -> Self:  # fmt: skip
        """Cluster the rows of X. Row i stands for `count[i]` rows, and is worth `weight[i]` to `top` and `balance`.

        Clusters keep the numbers that they had in `previous`, which is a fitted model or the folder of a run.
        """
        self._check_metric()
        check_timing(self.get_params())
        time, before = self._times(X), self._previous_run(previous)  # It may be this very model.
        data, engine, start = self._checked(X, reset=True), self._engine, self.prior if prior is None else prior
        job = self._job(data.shape[1], start, weight is not None, time)
        if (job.weighted or job.timed) and (self._is_matrix or issparse(data)):
            raise InputError("weight and time need dense features or places; leave them out for this matrix.")
        given = engine, job, data, count, start if job.labelled else None
        if self._is_matrix:
            fitted = (local.fit_graph if self._is_graph else local.fit_distance_matrix)(*given)
        else:
            fitted = fit_sparse(*given) if issparse(data) else local.fit_rows(*given, self.allow_zero, weight, time)
        self._fitted, self._source, self._features = fitted, None, ()
        _warn_of_unusable(self._label(engine, before))
        return self

    @staticmethod
    def _previous_run(previous: "CMDI | str | PathLike | None") -> "HeldRun | None":
        if isinstance(previous, CMDI):
            previous._require_sites("be a `previous`")
            return previous._run.model_only()
        return None if previous is None else _held().read(previous).model_only()

    def _require_sites(self, action: str) -> None:
        check_is_fitted(self)
        if not self._fitted.exact:
            raise InputError(
                f"A model of distances or of wide sparse rows cannot {action}, since a run stores dense positions. "
                "Keep it with pickle, or fit to dense features such as those of TruncatedSVD."
            )

    def _label(self, engine: ThreadEngine, previous: "HeldRun | None") -> Array:
        """Set the attributes of the level that the parameters ask for, and return each row's status."""
        model, fitted, options = self._model, self._fitted, Level.pick(self._values())
        if previous and not fitted.exact:
            raise InputError("Distances and wide sparse rows cannot be matched with a run; leave `previous` out.")
        past = previous.past_of(engine, model, self._source) if previous else None
        level = choose_level(engine, model, options, past, exact=fitted.exact)
        labelled = label(engine, model, level, fitted.origins)
        rows = local.labels_of_chunks(engine, fitted.rows, labelled[Reply], ("cell", "cluster", "strength", "vertex"))
        if fitted.component is not None and options.number:
            _check_connected(rows["cluster"], fitted.component, options.number)
        clusters = partition_figures(
            tallies_of(describe_clusters(engine, model.context, labelled)), model.context.sizes
        )
        figures = {"clusters": clusters, "noise_rows": noise_rows(labelled), "timings": engine.progress.seconds}
        self._set_rows({name: values[fitted.order] for name, values in rows.items()})
        self.summary_, self.n_clusters_ = fitted.counts | model.figures | figures, level.clusters
        self._numbers, self._previous, self._made_with, self._finished = (
            labelled[Numbers],
            previous,
            self._values(),
            None,
        )
        return rows["status"]

    def _set_rows(self, rows: dict[str, Array]) -> None:
        self.labels_, self.cells_, self.strengths_ = rows["cluster"], rows["cell"], rows["strength"].clip(0)
        self._vertices, self.trace_ = rows["vertex"], self._model.figures["trace"]

    @property
    def _run(self) -> "HeldRun":
        """What the command would write. It is made when it is first needed."""
        check_is_fitted(self)
        if self._finished is None:
            made = self._fitted, self._made_with, self._source, self._previous, self._engine.cores
            self._finished = _held().finished(*made)
        return self._finished

    def cut(
        self, n_clusters: int | str = "auto", *, min_size: int | None = None, noise: str | None = None,
        max_radius: float | None = None, top: int | None = None, balance: float | None = None,
        previous: "CMDI | str | PathLike | None" = None,
    ) -> Self:  # fmt: skip
        """A fitted copy at another level of the same hierarchy, with the labels that a fresh fit would give.

        `noise` stays as it is unless it is given.
        """
        check_is_fitted(self)
        other = copy.copy(self).set_params(n_clusters=n_clusters, min_size=min_size, noise=noise or self.noise)
        other.set_params(max_radius=max_radius, top=top, balance=balance)
        other._label(self._engine, self._previous_run(previous))
        return other

    def predict(self, X: ArrayLike) -> Array:
        """The cluster of each row's nearest fitted site, or -1 if even that is far; or its hot spot or territory."""
        check_is_fitted(self)
        if self._is_matrix:
            raise InputError("A matrix has no coordinates by which to place new rows; fit again with them in it.")
        engine, context, x = self._engine, self._model.context, self._checked(X, reset=False)
        if self._fitted.index is not None:
            return predict_sparse(engine, self._fitted, self._numbers, csr_array(x))
        x, stored = x.toarray() if issparse(x) else x, self._source and self._source.open()
        if stored and context.job.space.categorical and (stored.version == 1 or stored.settings.get("typed_values")):
            raise InputError("Only Spark can compute the codes of that run's categories; use `cmdi assign`.")
        if stored and stored.copied.by:
            by = arrow_columns(X, stored.settings["by"])
            read = local.scan_groups(engine, context, stored.copied.groups, x, by, self.allow_zero, self._times(X))
        else:
            read = local.scan_rows(
                engine, context.job, Rows(x, time=local.times_of(self._times(X), len(x))), self.allow_zero
            )
        rows = local.predict_rows(engine, self._model, self._numbers, read)
        _warn_of_unusable(rows["status"])
        return rows["cluster"]

    def save(self, path: str | PathLike, *, overwrite: bool = False) -> None:
        """Write a run, as the command would. Its labels/ has each row's place as `id`."""
        self._require_sites("be saved as a run")
        self._run.write(path, overwrite)

    @classmethod
    def load(cls, path: str | PathLike) -> Self:
        """The model of a run, or of a saved Spark ML model. `labels_` are in the order of the run's labels/."""
        run = _held().read(path)
        stored, self = run.load(), cls()
        job, settings = stored.model.context.job, stored.settings
        self.set_params(**{name: settings[name] for name in self.get_params().keys() & settings.keys()})
        self.set_params(
            n_neighbors=job.neighbours.k, n_clusters=Level.pick(settings).number or settings["clusters"],
            metric="weights" if not job.dimensions else "haversine" if job.geo else job.neighbours.metric,
            prior=job.cells.prior if job.cells.prior in LIBRARY_PRIORS else None,
        )  # fmt: skip
        self._fitted, self._numbers, self._source, self._finished = run.fitted(stored), stored.numbers, run, run
        self._features = () if job.geo else tuple(settings.get("features") or ())
        if job.dimensions:
            self.n_features_in_ = 2 if job.geo else job.dimensions - job.timed
            if len(names := [self.lat, self.lon] if self.lat else self._features) == self.n_features_in_:
                self.feature_names_in_ = np.array(names, object)
        self.summary_ = json.loads(run.file("summary.json") or b"")
        self.n_clusters_ = self.summary_["clusters"]["count"]
        self._set_rows(run.labels(stored, ["cluster", "cell", "strength", "vertex"]))
        return self

    @property
    def clusters_(self) -> Any:
        table = self._run.table("clusters")
        assert table is not None
        frame = table.to_pandas().sort_values("cluster", ignore_index=True)
        return frame if self._fitted.exact else frame.drop(columns="centre", errors="ignore")

    @property
    def zones_(self) -> Any:
        import pyarrow.parquet as pq
        import shapely

        if (content := self._run.file("zones.parquet")) is None:
            raise AttributeError(
                "This model has no zones_. They need latitude and longitude, and a level of not too many clusters."
            )
        frame = pq.read_table(pa.BufferReader(content)).to_pandas()
        return frame.assign(geometry=shapely.from_wkb(frame["geometry"]))

    def _repr_html_(self) -> str:
        """A notebook shows the report, in a frame that keeps its styles and scripts apart."""
        if not hasattr(self, "labels_") or (page := self._run.file("report.html")) is None:
            return estimator_html_repr(self)
        frame = 'iframe title="Report" sandbox="allow-scripts allow-downloads" style="width:100%;height:760px;border:0"'
        return f'<{frame} srcdoc="{html.escape(page.decode())}"></iframe>'

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    @property
    def linkage_(self) -> Array:
        return linkage(self._model.trees.records()[0].tree)

    @property
    def leaves_(self) -> Array:
        tree = self._model.trees.records()[0]
        blocks = zip(tree.starts, self._model.members.records(), self._model.leaves.records(), strict=False)
        nodes = [tree.node[start + leaves.leaf[members.part]] for start, members, leaves in blocks]
        return np.concatenate([*nodes, [-1]])[self._vertices]

    def plot(self, ax: Any = None) -> Any:
        """Draw the fitted sites, coloured by cluster, on matplotlib axes. Needs the `plot` extra."""
        from spark_cmdi.plots import plot_clusters

        check_is_fitted(self)
        if self._is_matrix:
            raise InputError("A matrix has no coordinates to draw; use plot_code_length, or `cmdi partition`'s report.")
        job, lookups = self._model.context.job, lookups_of(self._model, self._numbers)
        x, labels = (
            job.untimed(concat(block.x for block in lookups)),
            concat(block.own_clusters(job) for block in lookups),
        )
        return plot_clusters(x, labels, self._is_geo, ax)

    def plot_code_length(self, ax: Any = None) -> Any:
        """Draw the code length by number of clusters, with the chosen number marked."""
        from spark_cmdi.plots import plot_curve

        check_is_fitted(self)
        return plot_curve(self._model.figures["curve"], self.n_clusters_, ax)
