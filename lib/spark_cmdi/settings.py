"""Every option, declared once: its default, its range and its help. The command line and TOML keys follow from it."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from spark_cmdi.errors import InputError

Values = Mapping[str, Any]  # The arguments and options that the user gave, by name.

METRICS = (
    "euclidean", "manhattan", "minkowski", "chebyshev", "canberra",
    "mahalanobis", "angular", "cosine", "pearson", "hamming",
)  # fmt: skip
IN_OWN_UNITS = METRICS[:4]  # The metrics whose distances have the units of the features.
ESTIMATORS = ("mle", "mi", "correlation", "glasso")
KERNELS = ("adaptive", "gaussian", "inverse", "unit")
LEVELS = ("auto", "mdl", "cells", "components")
NOISES = ("outliers", "background")
LIBRARY_PRIORS = ("kmeans", "dbscan", "infomap")
FORMATS = (
    "parquet", "orc", "csv", "tsv", "json", "geojson", "delta", "iceberg", "table", "snap", "mtx",
    "npy", "shapefile", "gpkg", "fgb", "gpx", "kml", "xlsx", "ods",
)  # fmt: skip
TABLE_FORMATS = ("delta", "iceberg", "parquet")


def option(default: Any, kind: type, metavar: str, text: str, **limits: Any) -> Any:
    """A field. `limits` may hold `choices`, `least`, `above`, `most`, and `repeat` for an option given many times."""
    return field(default=default, metadata={"kind": kind, "metavar": metavar, "help": text, **limits})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _convert(name: str, value: Any, spec: Mapping[str, Any]) -> Any:
    """`value` as its declared type, whether it came from the command line, TOML or Python."""
    kind = spec["kind"]
    if kind is tuple and isinstance(value, dict):
        return tuple(f"{key}={item}" for key, item in value.items())
    if kind is tuple and isinstance(value, str):
        return (value,) if spec.get("repeat") else tuple(value.split(","))
    try:
        converted = tuple(map(str, value)) if kind is tuple else kind(value)
        truthful = kind is str or (kind is bool) == isinstance(value, bool)
        if truthful and (kind is not int or isinstance(value, str) or converted == value):
            return converted
    except (TypeError, ValueError, OverflowError):
        pass
    wanted = {int: "a whole number", float: "a number", bool: "true or false", tuple: "a list of names"}[kind]
    raise InputError(f"{flag(name)} is {value!r}; give {wanted}.")


def _check(name: str, value: Any, spec: Mapping[str, Any]) -> None:
    rules = (
        ("choices" in spec and value not in spec["choices"], f"one of {', '.join(spec.get('choices', ()))}"),
        (isinstance(value, float) and not math.isfinite(value), "a finite number"),
        ("least" in spec and value < spec["least"], f"at least {spec.get('least')}"),
        ("above" in spec and value <= spec["above"], f"more than {spec.get('above')}"),
        ("most" in spec and value > spec["most"], f"at most {spec.get('most')}"),
    )
    for broken, wanted in rules:
        if broken:
            raise InputError(f"{flag(name)} is {value!r}; give {wanted}.")


@dataclass(frozen=True)
class Options:
    """A group of options, converted and checked when it is made. Its docstring's first line heads it in `--help`."""

    def __post_init__(self) -> None:
        for item in fields(self):
            value = getattr(self, item.name)
            if value is None:
                value = item.default
            else:
                value = _convert(item.name, value, item.metadata)
                _check(item.name, value, item.metadata)
            object.__setattr__(self, item.name, value)
        self.check()

    def check(self) -> None:
        """Refuse combinations that make no sense."""

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        """The group made from those of `values` that belong to it."""
        return cls(**{item.name: values[item.name] for item in fields(cls) if item.name in values})


@dataclass(frozen=True)
class Source(Options):
    """Reading the input"""

    format: str | None = option(None, str, "NAME", "found from the content unless given", choices=FORMATS)
    where: str | None = option(None, str, "EXPR", "a Spark SQL filter on the input")
    delimiter: str | None = option(None, str, "CHAR", "the separator of a text file")
    decimal: str | None = option(None, str, "CHAR", "the decimal mark of numbers in text", choices=(".", ","))
    encoding: str | None = option(None, str, "NAME", "the encoding of a text file, if not UTF-8")
    skip_rows: int = option(0, int, "N", "lines above the header (default: those of a title)", least=0)
    no_header: bool = option(False, bool, "", "the first row is data; the columns are named 1, 2 and so on")
    layer: str | None = option(None, str, "NAME", "which sheet, layer, zipped file or JSON array, if there are several")
    multiline: bool = option(False, bool, "", "quoted fields hold line breaks (default: seen in the first megabyte)")
    ragged: bool = option(False, bool, "", "take the fields of rows with too few or too many by position")

    def check(self) -> None:
        if self.delimiter in ("\\t", "tab"):
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\\\r\n'):
            raise InputError(f"--delimiter is {self.delimiter!r}; give one character, such as ';', or 'tab'.")


@dataclass(frozen=True)
class PointColumns(Options):
    """Columns of the points"""

    lat: str | None = option(None, str, "COL", "latitude in degrees; found by name unless given")
    lon: str | None = option(None, str, "COL", "longitude in degrees")
    features: tuple[str, ...] = option((), tuple, "A,B", "numeric columns, or one column of vectors or geometries")
    id: str | None = option(None, str, "COL", "the id to copy to the labels")
    keep: tuple[str, ...] = option((), tuple, "A,B", "more columns to copy; without --id or --keep, all are")
    count: str | None = option(None, str, "COL", "each row stands for that many rows")
    weight: str | None = option(None, str, "COL", "what a row is worth, for --top and --balance")
    time: str | None = option(None, str, "COL", "cluster in place and time; needs --time-scale")
    by: tuple[str, ...] = option((), tuple, "A,B", "cluster each group as if it were alone")
    allow_zero: bool = option(False, bool, "", "take latitude 0, longitude 0 as a place, not as a failed fix")
    max_invalid: float = option(0.5, float, "SHARE", "fail above this share of unusable rows", least=0, most=1)

    def check(self) -> None:
        if (self.lat is None) != (self.lon is None):
            raise InputError("--lat and --lon go together; give both.")
        if self.lat and self.features:
            raise InputError("--features and --lat/--lon both say where the points are; give one of them.")


@dataclass(frozen=True)
class EdgeColumns(Options):
    """Columns of the edge list"""

    src: str | None = option(None, str, "COL", "one end of an edge (default: src)")
    dst: str | None = option(None, str, "COL", "its other end (default: dst)")
    weight: str | None = option(None, str, "COL", "its strength, or none (default: found by name)")
    bipartite: bool = option(False, bool, "", "the two ends are different kinds of thing, even where ids are equal")


@dataclass(frozen=True)
class LabelColumns(Options):
    """Columns of the file of labels"""

    id: str = option("id", str, "COL", "the vertex")
    label: str | None = option(None, str, "COL", "its label (default: label, cell, or the only other column)")


@dataclass(frozen=True)
class Neighbours(Options):
    """The neighbour graph"""

    k: int | None = option(None, int, "N", "join a site to its N nearest (default: 10)", least=1, most=1000)
    eps: float | None = option(None, float, "R", "join sites at most R apart; with --k, the N nearest of them", above=0)
    metric: str = option("euclidean", str, "NAME", "the distance between features", choices=METRICS)
    p: float | None = option(None, float, "P", "the power of the minkowski metric (default: 2)", least=1)
    standardize: bool = option(False, bool, "", "rescale each feature to unit variance")
    kernel: str = option("adaptive", str, "NAME", "turns distance into weight", choices=KERNELS)
    sigma: float | None = option(None, float, "S", "the gaussian kernel's width (default: from the data)", above=0)
    min_weight: float = option(0.0, float, "W", "drop lighter edges", least=0)
    approximate: bool = option(False, bool, "", "search an index instead of all pairs, for many long vectors")
    time_scale: float | None = option(None, float, "R", "a minute of --time counts as R metres", above=0, most=1e12)

    def check(self) -> None:
        if self.time_scale and (self.standardize or self.approximate or self.metric not in IN_OWN_UNITS):
            raise InputError(
                "--time-scale turns minutes into the features' own units, for an exact search. Drop --standardize and "
                f"--approximate, and choose a --metric among {', '.join(IN_OWN_UNITS)}."
            )
        if self.p is not None and self.metric != "minkowski":
            raise InputError("--p belongs to the minkowski metric; add --metric minkowski or drop --p.")
        if self.sigma is not None and self.kernel != "gaussian":
            raise InputError("--sigma belongs to the gaussian kernel; add --kernel gaussian or drop --sigma.")
        if self.approximate and self.metric in ("manhattan", "minkowski", "chebyshev", "canberra", "hamming"):
            raise InputError(
                f"--approximate has no index for --metric {self.metric}; drop it or choose another metric."
            )

    @property
    def nearest(self) -> int:
        """How many neighbours a site chooses; 0 for all within `eps`."""
        return self.k or (10 if self.eps is None or self.approximate else 0)


@dataclass(frozen=True)
class Blocking(Options):
    """Blocks"""

    block_size: int | None = option(None, int, "N", "sites per task (default: from the data)", least=2, most=2**24)
    seed: int = option(0, int, "N", "the same data, settings and seed give the same labels", least=0, most=2**32 - 1)


@dataclass(frozen=True)
class Cells(Options):
    """Cells"""

    optimizer: str = option("refined", str, "NAME", "gdimaop only merges", choices=("refined", "gdimaop"))
    prior: str | None = option(None, str, "X", "start from these labels, or from kmeans, dbscan or infomap")
    max_size: int | None = option(None, int, "N", "the most rows in a cell or cluster", least=1)


@dataclass(frozen=True)
class Level(Options):
    """Clusters"""

    clusters: str = option("auto", str, "X", "auto, mdl, cells, components or a number")
    min_size: int | None = option(
        None, int, "N", "the fewest rows in a cluster; a smaller one joins a neighbour, or else is noise", least=1
    )
    noise: str = option("outliers", str, "NAME", "background also takes the floor between clusters", choices=NOISES)
    max_radius: float | None = option(None, float, "R", "no row lies further from its cluster's centre", above=0)
    top: int | None = option(None, int, "N", "keep the N heaviest clusters; the other rows are noise", least=1)
    balance: float | None = option(None, float, "T", "territories, each within this share of the mean weight", least=0)

    def check(self) -> None:
        if self.clusters not in LEVELS and not self.number:
            raise InputError(f"--clusters is {self.clusters!r}; give {', '.join(LEVELS)} or a whole number above 0.")
        others = [flag(name) for name in ("min_size", "max_radius", "top") if vars(self)[name]]
        others += ["--noise background"] * (self.noise == "background")
        rules = (
            (self.territories and not self.number, "--balance needs to know how many territories; add --clusters N."),
            (
                self.territories and others,
                f"--balance gives every row a territory, and decides their sizes; drop it, or {' and '.join(others)}.",
            ),
            (
                self.noise == "background" and self.clusters in ("cells", "components"),
                f"--clusters {self.clusters} leaves no row out; choose other --clusters, or drop --noise background.",
            ),
            (
                self.max_radius and self.number,
                "--max-radius decides how many clusters the rows need. For a number of them, give --top instead of "
                "--clusters.",
            ),
            (
                self.hot_spots and (self.clusters != "auto" or self.noise != "outliers"),
                "--top with --max-radius places the clusters wherever they hold most, and all else is noise; drop "
                "--clusters and --noise.",
            ),
        )
        for broken, message in rules:
            if broken:
                raise InputError(message)

    @property
    def territories(self) -> bool:
        return self.balance is not None

    @property
    def hot_spots(self) -> bool:
        return bool(self.top and self.max_radius)

    @property
    def number(self) -> int | None:
        return int(self.clusters) if self.clusters.isdecimal() else None


@dataclass(frozen=True)
class Aggregates(Options):
    """What is in a cluster"""

    aggregate: tuple[str, ...] = option((), tuple, "EXPR", "such as 'sum(fare) AS revenue'; repeatable", repeat=True)


@dataclass(frozen=True)
class SeriesColumns(Options):
    """Columns of the time series"""

    time: str | None = option(None, str, "COL", "puts the rows in order; found by name unless given")
    components: tuple[str, ...] = option((), tuple, "A,B", "the columns that become vertices (default: all others)")


@dataclass(frozen=True)
class Inference(Options):
    """Inferring the graph"""

    method: str = option("mle", str, "NAME", "how components are related", choices=(*ESTIMATORS, *METRICS))
    lag: int | None = option(None, int, "N", "steps from cause to effect (default: 1 for mle and mi, else 0)", least=0)
    bins: int | None = option(None, int, "N", "levels of a series for mi (default: from the data)", least=2, most=32)
    penalty: float | None = option(None, float, "A", "the L1 penalty of glasso (default: 0.01)", above=0)
    p: float | None = option(None, float, "P", "the power of the minkowski metric (default: 2)", least=1)
    significance: float | None = option(None, float, "Q", "false discovery rate (default: 0.0001)", above=0, most=1)
    threshold: float | None = option(None, float, "W", "instead, keep the edges of at least this weight", least=0)
    mean_degree: float | None = option(None, float, "K", "instead, keep the best K/2 edges per component", above=0)
    k: int | None = option(None, int, "N", "instead, join each component to its N best partners", least=1)

    def check(self) -> None:
        rules = [
            flag(name) for name in ("significance", "threshold", "mean_degree", "k") if vars(self)[name] is not None
        ]
        if len(rules) > 1:
            raise InputError(f"{' and '.join(rules)} each choose the edges; give one of them.")
        for name, method in (("bins", "mi"), ("penalty", "glasso"), ("p", "minkowski")):
            if vars(self)[name] is not None and self.method != method:
                raise InputError(f"{flag(name)} belongs to --method {method}; choose that or drop {flag(name)}.")
        if self.method == "mle" and self.lag == 0:
            raise InputError("--lag is 0, but mle predicts each step from an earlier one; give at least 1.")
        if self.method == "glasso" and self.lag:
            raise InputError("glasso relates components at the same step; drop --lag or choose --method mle.")

    @property
    def delay(self) -> int:
        """The lag in force."""
        return int(self.method in ("mle", "mi")) if self.lag is None else self.lag


@dataclass(frozen=True)
class Comparison(Options):
    """Comparing graphs"""

    xi: float = option(1.0, float, "X", "the weight of the spectral distance against Hamming's", least=0)
    vertices: int | None = option(None, int, "N", "how many there are, if some have no edge in either graph", least=1)


@dataclass(frozen=True)
class Past(Options):
    """Stable numbers"""

    previous: str | None = option(None, str, "RUN", "keep that run's cluster numbers; it may be the output itself")
    accept_drift: bool = option(False, bool, "", "publish a result that is very unlike the run that it builds on")


@dataclass(frozen=True)
class Ranking(Options):
    """Ranking graphs"""

    metrics: tuple[str, ...] = option((), tuple, "A,B", "the metrics to try (default: all that suit the columns)")
    kernels: tuple[str, ...] = option(KERNELS, tuple, "A,B", "the kernels to try")
    sample: int = option(5000, int, "N", "the distinct rows to try them on", least=10, most=100_000)


@dataclass(frozen=True)
class Tables(Options):
    """Tables for dashboards"""

    table: str | None = option(None, str, "NAME", "also write NAME_labels, NAME_clusters and NAME_changes")
    partition: str | None = option(None, str, "COL=VALUE", "the partition of those tables that this run replaces")
    table_format: str | None = option(None, str, "NAME", "for new tables; else the catalog's", choices=TABLE_FORMATS)

    def check(self) -> None:
        if self.table is None and (self.partition or self.table_format):
            raise InputError("--partition and --table-format belong to --table; add --table NAME or drop them.")
        if self.table is not None and not re.fullmatch(r"[\w-]+(\.[\w-]+)*", self.table):
            raise InputError(f"--table is {self.table!r}; give a name in the catalog, such as lake.maps.zones.")
        if self.partition is not None and not re.fullmatch(r"\w+=.+", self.partition):
            raise InputError(f"--partition is {self.partition!r}; give COL=VALUE, such as day=2024-05-01.")


@dataclass(frozen=True)
class Packing(Options):
    """Packing"""

    connectors: tuple[str, ...] = option((), tuple, "A,B", "also pack the jars for delta, iceberg or s3a")


@dataclass(frozen=True)
class Platform(Options):
    """Where it runs"""

    master: str | None = option(None, str, "URL", "the Spark master (default: this machine)")
    conf: tuple[str, ...] = option((), tuple, "K=V", "a Spark setting; may be repeated", repeat=True)
    work_dir: str | None = option(None, str, "PATH", "scratch space that all executors reach (default: by the output)")
    overwrite: bool = option(False, bool, "", "replace an earlier run")
    verbose: bool = option(False, bool, "", "show Spark's own log")


def check_timing(values: Values) -> None:
    if (values.get("time") is None) != (values.get("time_scale") is None):
        raise InputError(
            "--time and --time-scale go together: the column of times, and how many metres (or units of the features) "
            "a minute counts as. Give both."
        )
