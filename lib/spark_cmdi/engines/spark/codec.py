"""Records as bytes, and bytes as the rows of a DataFrame.

A record is a JSON list of its fields, then their raw buffers. That is data only, so opening a model runs no code.
"""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from functools import cache
from typing import Any, NamedTuple, get_args

import numpy as np
import pyarrow as pa

from spark_cmdi.stages.engine import Record

ALIGNMENT = 64
PIECE = 2**17  # A record is cut into rows of this many bytes, so that no batch of rows grows large.
BATCH_ROWS = 16
# `topic` names the kind of record. `serial` counts the records that a task sends, and `piece` the rows of one.
# `collected` marks the rows that the driver fetches. A bundle of records has the key and sender of its first, and
# lists those of all in one more row, whose `piece` is ADDRESSES.
ROWS_DDL = "topic string, key long, sender long, serial long, piece long, collected boolean, payload binary"
ROWS = pa.schema(
    {"topic": pa.string()}
    | dict.fromkeys(("key", "sender", "serial", "piece"), pa.int64())
    | {"collected": pa.bool_(), "payload": pa.binary()}
)
ADDRESSES = -1
# The input's own columns wait through the whole job, so they repay compression.
_WRITING = pa.ipc.IpcWriteOptions(compression=pa.Codec("zstd", 1), use_threads=False)
_READING = pa.ipc.IpcReadOptions(use_threads=False)


@cache
def _fields(kind: Any) -> dict[str, Any]:
    """The fields of a record or a named tuple, each with its own named tuple class, or None if it is no tuple."""
    types = {item.name: item.type for item in fields(kind)} if issubclass(kind, Record) else kind.__annotations__
    return {
        name: next((option for option in (hint, *get_args(hint)) if hasattr(option, "_fields")), None)
        for name, hint in types.items()
    }


def flatten(record: Any, prefix: str = "") -> tuple[list[str], list[Any]]:
    """The names of the fields that are not None, and their values as arrays or Arrow tables."""
    names, values = [], []
    for name, nested in _fields(record.__class__).items():
        if (item := getattr(record, name)) is None:
            continue
        if nested:
            inner = flatten(item, f"{prefix}{name}/")
            names += inner[0]
            values += inner[1]
        else:
            names.append(prefix + name)
            values.append(item if isinstance(item, pa.Table) else np.asarray(item))
    return names, values


def build(kind: Any, columns: Mapping[str, Sequence], count: int, prefix: str = "") -> Sequence:
    """`count` records, from a list of values for each name that `flatten` gave."""
    absent = [None] * count
    if prefix and not any(name.startswith(prefix) for name in columns):
        return absent
    values = (
        build(nested, columns, count, f"{prefix}{name}/") if nested else columns.get(prefix + name, absent)
        for name, nested in _fields(kind).items()
    )
    return list(map(kind, *values))


def _downcast(array: np.ndarray) -> np.ndarray:
    """A long column of whole numbers in the narrowest type that holds it. Unweighted graphs have many as floats."""
    if array.ndim != 1 or len(array) <= 1024 or array.dtype.kind not in "if":
        return array
    if array.dtype.kind == "f" and not (_is_whole(array[:: len(array) // 64].copy()) and _is_whole(array)):
        return array
    low, high = int(array.min()), int(array.max())
    return array.astype(np.min_scalar_type(high if low >= 0 else min(low, ~high)), copy=False)


def _is_whole(floats: np.ndarray) -> bool:
    """Whether int32 keeps every bit of them."""
    bits = f"i{floats.itemsize}"
    with np.errstate(invalid="ignore"):
        return np.array_equal(floats.astype(np.int32).astype(floats.dtype).view(bits), floats.view(bits))


def encode_fields(flat: Iterable[tuple[str, Any]]) -> list[Any]:
    """Buffers to be written one after another."""
    header, buffers = [], []
    for name, value in flat:
        if isinstance(value, pa.Table):
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, value.schema, options=_WRITING) as stream:
                stream.write_table(value)
            kinds, array = ["table"], np.frombuffer(sink.getvalue(), np.uint8)
        else:
            given = np.asarray(value, order="C")
            array = _downcast(given)
            kinds = list(dict.fromkeys([array.dtype.str, given.dtype.str]))
        header.append([name, kinds[0], array.shape, *kinds[1:]])
        buffers += [array.reshape(-1).view(np.uint8).data, bytes(-array.nbytes % ALIGNMENT)]
    text = json.dumps(header).encode()
    text += b" " * (-(8 + len(text)) % ALIGNMENT)
    return [len(text).to_bytes(8, "little") + text, *buffers]


def decode_fields(data: bytearray) -> dict[str, Any]:
    """Arrays are views of `data`. It must be writable, or numba would compile every kernel a second time."""
    offset, flat = 8 + int.from_bytes(data[:8], "little"), {}
    for name, kind, shape, *wider in json.loads(data[8:offset]):
        array = np.frombuffer(data, np.uint8 if kind == "table" else kind, math.prod(shape), offset).reshape(shape)
        offset += array.nbytes + -array.nbytes % ALIGNMENT
        if kind == "table":
            flat[name] = pa.ipc.open_stream(pa.py_buffer(array), options=_READING).read_all()
        else:
            flat[name] = array.astype(wider[0]) if wider else array if shape else array.item()
    return flat


class RowWriter:
    """Collects encoded records, and hands them over as batches of ROWS."""

    def __init__(self) -> None:
        self._serial = 0
        self._rows: list[tuple] = []
        self._buffers: list[Any] = []
        self._ends = [0]

    @property
    def bytes(self) -> int:
        return self._ends[-1]

    def add(self, topic: str, keys: list[int], senders: list[int], buffers: list[Any], collected: bool = False) -> None:
        address = topic, keys[0], senders[0], self._serial
        if len(keys) > 1:
            self._rows.append((*address, ADDRESSES, collected))
            self._buffers.append(np.array([keys, senders], "<i8").tobytes())
            self._ends.append(self.bytes + len(self._buffers[-1]))
        start, size = self.bytes, sum(map(len, buffers))
        for piece in range(-(-size // PIECE)):
            self._rows.append((*address, piece, collected))
            self._ends.append(start + min((piece + 1) * PIECE, size))
        self._buffers += buffers
        self._serial += 1

    def flush(self) -> Iterator[pa.RecordBatch]:
        rows, data, ends = self._rows, pa.py_buffer(b"".join(self._buffers)), np.array(self._ends)
        self._rows, self._buffers, self._ends = [], [], [0]
        for start in range(0, len(rows), BATCH_ROWS):
            some, offsets = rows[start : start + BATCH_ROWS], ends[start : start + BATCH_ROWS + 1]
            buffers = [None, pa.py_buffer((offsets - offsets[0]).astype(np.int32)), data[offsets[0] : offsets[-1]]]
            payload = pa.Array.from_buffers(pa.binary(), len(some), buffers)
            yield pa.record_batch([*map(list, zip(*some, strict=True)), payload], schema=ROWS)


Row = tuple[str, int, int, int, int, Any]  # topic, key, sender, serial, piece, payload


def rows_of(batches: Iterable[pa.RecordBatch]) -> Iterator[Row]:
    for batch in batches:
        addresses = (batch[name].to_pylist() for name in ROWS.names[:5])
        yield from zip(*addresses, (value.as_buffer() for value in batch["payload"]), strict=True)


class Parcel(NamedTuple):
    """The bytes of one record or of a bundle, with each record's key and sender."""

    keys: list[int]
    senders: list[int]
    serial: int
    data: bytearray


def addresses_in(payload: Any) -> list[list[int]]:
    """The keys and the senders of a bundle."""
    return np.frombuffer(payload, "<i8").reshape(2, -1).tolist()


def join_rows(rows: Iterable[Row]) -> dict[str, list[Parcel]]:
    """The parcels of each topic, from their rows in any order."""
    ordered, parcels = sorted(rows, key=lambda row: row[:5], reverse=True), dict[str, list[Parcel]]()
    while ordered:
        parts = [ordered.pop()]  # Rows are let go of as they are copied.
        while ordered and ordered[-1][:5] == (*parts[0][:4], parts[-1][4] + 1):
            parts.append(ordered.pop())
        topic, key, sender, serial, piece, _ = parts[0]
        keys, senders = addresses_in(parts.pop(0)[5]) if piece == ADDRESSES else ([key], [sender])
        data = bytearray().join(row[5] for row in parts)
        parcels.setdefault(topic, []).append(Parcel(keys, senders, serial, data))
    return parcels
