"""Users' values, of any Arrow type, as values that strict JSON can hold."""

import math
from typing import Any

import pyarrow as pa


def plain(value: Any) -> Any:
    if isinstance(value, list):
        return [plain(item) for item in value]
    if value is None or isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return value.hex() if isinstance(value, bytes) else str(value)


def records(table: pa.Table) -> list[dict[str, Any]]:
    return [{name: plain(value) for name, value in row.items()} for row in table.to_pylist()]
