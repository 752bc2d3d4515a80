"""Each feature through each interface: `python -m tests.benchmarks.features POINTS [FEATURE ...]`.

POINTS is a Parquet file with `lat` and `lon`. Its rows get a random time, fare and group, and are timed whole and as a
sample. Spark is up and warm, so the times leave out its start. It needs SeaweedFS's `weed` on the PATH.
"""

import contextlib
import io
import re
import sys
import tempfile
import time
import uuid
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyogrio.raw
import shapely

from spark_cmdi import CMDI, ml
from spark_cmdi.cli import main as command
from spark_cmdi.runtime.session import open_session
from spark_cmdi.settings import Platform, flag
from tests.runtime.s3 import seaweed

SAMPLE = 10_000
PARAMETERS = {  # As the estimators name them.
    "plain": {},
    "background": {"noise": "background"},
    "a number": {"clusters": "60"},
    "a radius": {"eps": 30.0},
    "discs": {"max_radius": 200.0},
    "hot spots": {"max_radius": 200.0, "top": 50},
    "territories": {"clusters": "12", "balance": 0.1, "weight": "fare"},
    "times": {"time": "at", "time_scale": 10.0},
    "groups": {"by": "group"},
}
COMMANDS = {  # Besides those above. RUN is the output of the plain job.
    "aggregates": ["cluster", "INPUT.parquet", "OUTPUT", "--aggregate", "sum(fare) AS revenue"],
    "previous": ["cluster", "INPUT.parquet", "OUTPUT", "--previous", "RUN"],
    "cut": ["cut", "RUN", "OUTPUT", "--clusters", "60"],
    "new rows": ["assign", "RUN", "INPUT.parquet", "OUTPUT"],
    "tables": ["cluster", "INPUT.parquet", "OUTPUT", "--table", "zones"],
} | {kind: ["cluster", f"INPUT.{kind}", "OUTPUT"] for kind in ("csv", "csv.zip", "json", "gpkg")}


def save(frame, stem):
    frame.to_parquet(f"{stem}.parquet", coerce_timestamps="us")
    frame.to_json(f"{stem}.json", orient="records", lines=True, date_format="iso")
    for kind in ("csv", "csv.zip"):
        frame.to_csv(f"{stem}.{kind}", index=False)
    points, names = shapely.to_wkb(shapely.points(frame.lon, frame.lat)), ["id", "fare", "group"]
    columns = [frame[name].to_numpy() for name in names]
    options = {"geometry_type": "Point", "crs": "EPSG:4326", "layer_options": {"SPATIAL_INDEX": "NO"}}
    pyogrio.raw.write(f"{stem}.gpkg", points, columns, names, **options)


def commands(stem):
    def run(name, line):
        paths = {"INPUT": stem, "OUTPUT": f"{stem}-{name}", "RUN": f"{stem}-plain"}
        words = [re.sub("|".join(paths), lambda found: paths[found[0]], word) for word in line]
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as log:
            assert command(words) == 0, log.getvalue()

    lines = {
        name: ["cluster", "INPUT.parquet", "OUTPUT", *(f"{flag(key)}={value}" for key, value in given.items())]
        for name, given in PARAMETERS.items()
    }
    return {name: partial(run, name, line) for name, line in (lines | COMMANDS).items()}


def spark_ml(spark, stem):
    frame, models = spark.read.parquet(f"{stem}.parquet"), {}
    names = {"weight": "weightCol", "time": "timeCol", "time_scale": "timeScale", "max_radius": "maxRadius"}
    names |= {"by": "byCols"}

    def transform(name="plain"):
        models[name].transform(frame).write.parquet(f"{stem}-{uuid.uuid4().hex}")

    def fit(name):
        given = {names.get(key, key): [value] if key == "by" else value for key, value in PARAMETERS[name].items()}
        models[name] = ml.CMDI(latCol="lat", lonCol="lon", **given).fit(frame)
        transform(name)

    return {name: partial(fit, name) for name in PARAMETERS} | {"new rows": transform}


def estimator(frame):
    models = {}

    def fit(name, **more):
        given = {"n_clusters" if key == "clusters" else key: value for key, value in PARAMETERS[name].items()}
        more |= {"weight": frame[given.pop("weight")]} if "weight" in given else {}
        models[name] = CMDI(lat="lat", lon="lon", **given).fit(frame, **more)

    return {name: partial(fit, name) for name in PARAMETERS if name != "groups"} | {
        "previous": lambda: fit("plain", previous=models["plain"]),
        "cut": lambda: models["plain"].cut(60),
        "new rows": lambda: models["plain"].predict(frame),
    }


def timed(calls, wanted):
    seconds = {}
    for name in filter(lambda name: name == "plain" or name in (wanted or calls), calls):
        start = time.perf_counter()
        calls[name]()
        seconds[name] = time.perf_counter() - start
    return seconds


def main(source, *wanted):
    whole, rng, found = pd.read_parquet(source, columns=["lat", "lon"]), np.random.default_rng(0), {}
    whole = whole.assign(id=np.arange(rows := len(whole)), fare=rng.lognormal(2.5, 0.6, rows).round(2))
    whole = whole.assign(group=rng.integers(0, 20, rows), at=pd.to_datetime(rng.integers(0, 86_400, rows), unit="s"))
    sizes = {name: whole.sample(SAMPLE, random_state=rng) for name in ("warm-up", "sample")} | {"whole": whole}
    with tempfile.TemporaryDirectory() as folder, seaweed(Path(folder, "store")) as bucket:
        conf = dict(option.removeprefix("--conf=").split("=") for option in bucket.options)
        with open_session(Platform(conf=conf | {"spark.sql.warehouse.dir": folder}), {"s3a", "delta"}) as spark:
            for size, frame in sizes.items():
                save(frame, stem := f"{folder}/{size}")
                for path in Path(folder).glob(f"{size}.*"):
                    bucket.upload(path, path.name)
                ways = {"command": commands(stem), "on S3": commands(f"s3a://lake/{size}")}
                for way, calls in (ways | {"Spark ML": spark_ml(spark, stem), "estimator": estimator(frame)}).items():
                    if size == "warm-up":
                        timed(calls, wanted if way in ("command", "estimator") else ["plain"])
                    else:
                        found[f"{len(frame):,}: {way}"] = timed(calls, wanted)
    table = pd.DataFrame(found)
    table = pd.concat([table.loc[["plain"]].rename({"plain": "plain, in seconds"}), (table / table.loc["plain"])[1:]])
    print(table.to_markdown(floatfmt=".2f").replace("nan", "   "))


if __name__ == "__main__":
    main(*sys.argv[1:])
