"""Many small records as one, so that a run of many small groups pays for few rows and headers.

Keys are dealt into LANES, and a shuffle never parts a lane. So the small records of one kind that go from one lane to
another can travel as a *bundle*, in which each field is one array. With no more keys than lanes, few bundles arise.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from spark_cmdi.engines.spark.codec import Parcel, build, decode_fields, encode_fields, flatten
from spark_cmdi.stages.engine import Record

LANES = 1024
MOST_BUNDLED = 2**15  # The bytes of a record. A larger one travels alone.
SHAPES = "#"  # After a field's name, it names the shape or length of that field in each record.
K = TypeVar("K", int, np.ndarray)
R = TypeVar("R", bound=Record)


def lane_of(key: K) -> K:
    """The keys of chunks and of the optimiser's partitions have a second part from bit 20 on, which counts too."""
    return (key + (key >> 20)) % LANES


class Encoded(NamedTuple):
    """One record, or a bundle."""

    kind: type[Record]
    keys: list[int]
    senders: list[int]
    buffers: list[Any]


class _Bundle:
    def __init__(self, kind: type[Record], layout: list[tuple]) -> None:
        self.kind, self.layout = kind, layout
        self.records: list[tuple] = []  # The key, the sender, and then the fields.

    def encoded(self) -> Encoded:
        keys, senders, *columns = zip(*self.records, strict=True)
        named = [(name, column) for (name, *_), column in zip(self.layout, columns, strict=True)]
        if len(keys) == 1:
            flat = [(name, column[0]) for name, column in named]
        else:
            flat = [item for name, column in named for item in _stack(name, column)]
        return Encoded(self.kind, list(keys), list(senders), encode_fields(flat))


def _stack(name: str, values: tuple) -> list[tuple[str, Any]]:
    if isinstance(values[0], pa.Table):
        return [(name, pa.concat_tables(values).combine_chunks()), (name + SHAPES, [[len(part)] for part in values])]
    if not values[0].ndim:
        return [(name, np.array(values))]
    return [(name, np.concatenate(values, axis=None)), (name + SHAPES, [part.shape for part in values])]


def _unstack(values: Any, shapes: np.ndarray | None) -> list[Any]:
    if shapes is None:
        return values.tolist()
    parts = [values[start:stop] for start, stop in pairwise([0, *shapes.prod(axis=1).cumsum().tolist()])]
    return parts if shapes.shape[1] == 1 else list(map(np.ndarray.reshape, parts, shapes.tolist()))


def bundled(sent: Iterable[tuple[int, int, Record]]) -> Iterator[Encoded]:
    """From (sender, key, record). The records of one kind for one key keep their order."""
    for _, from_lane in groupby(sent, lambda item: lane_of(item[0])):
        waiting: dict[tuple[type[Record], int], _Bundle] = {}
        for sender, key, record in from_lane:
            kind, (names, values) = type(record), flatten(record)
            layout = [
                (name, value.schema) if isinstance(value, pa.Table) else (name, value.dtype, value.ndim)
                for name, value in zip(names, values, strict=True)
            ]
            place, large = (kind, lane_of(key)), sum([value.nbytes for value in values]) > MOST_BUNDLED
            if place in waiting and (large or waiting[place].layout != layout):
                yield waiting.pop(place).encoded()
            if place not in waiting:
                waiting[place] = _Bundle(kind, layout)
            waiting[place].records.append((int(key), sender, *values))
            if large:
                yield waiting.pop(place).encoded()
            del record, values
        yield from (bundle.encoded() for bundle in waiting.values())


def unbundled(kind: type[R], parcels: Iterable[Parcel]) -> dict[int, list[R]]:
    """The records by key. Those of a key are by sender, and then as sent."""
    found: list[tuple[int, int, int, R]] = []
    for parcel in parcels:
        flat = decode_fields(parcel.data)
        if len(parcel.keys) == 1:
            columns = {name: [value] for name, value in flat.items()}
        else:
            columns = {name: _unstack(flat[name], flat.get(name + SHAPES)) for name in flat if name[-1] != SHAPES}
        serials = [parcel.serial] * len(parcel.keys)
        found += zip(parcel.keys, parcel.senders, serials, build(kind, columns, len(serials)), strict=True)
    found.sort(key=lambda item: item[:3])
    return {key: [item[3] for item in items] for key, items in groupby(found, lambda item: item[0])}
