"""How well the zones of finished runs hold their rows.

    python -m tests.benchmarks.zones RUN [RUN ...]

The runs' labels must carry the input's `lat` and `lon`.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import shapely


def measure(run):
    features = json.loads((run / "zones.geojson").read_bytes())["features"]
    numbers = pd.Index([feature["properties"]["cluster"] for feature in features])
    zones = np.array([shapely.geometry.shape(feature["geometry"]) for feature in features])
    a, b = shapely.STRtree(zones).query(zones, "intersects")
    rows = pd.read_parquet(run / "labels", columns=["lat", "lon", "cluster"]).query("cluster >= 0")
    shapely.prepare(zones)
    inside = shapely.intersects_xy(zones[numbers.get_indexer(rows.cluster)], rows.lon, rows.lat)
    return {
        "run": run.name,
        "zones": len(zones),
        "invalid": int((~shapely.is_valid(zones)).sum()),
        "overlapping pairs": int((~shapely.touches(zones[a[a < b]], zones[b[a < b]])).sum()),
        "rows in own zone": f"{inside.mean():.2%}",
        "report, MB": round((run / "report.html").stat().st_size / 1e6, 1),
    }


if __name__ == "__main__":
    print(pd.DataFrame(measure(Path(run)) for run in sys.argv[1:]).to_string(index=False))
