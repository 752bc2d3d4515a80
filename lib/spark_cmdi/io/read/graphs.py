"""Edge lists in SNAP's and Matrix Market's text: comments, then whole-number ids and perhaps a weight on each line."""

import logging
import re

from spark_cmdi.errors import InputError
from spark_cmdi.io.read.columns import SAMPLE_ROWS
from spark_cmdi.io.read.dialect import edge_names
from spark_cmdi.io.read.listing import Listing, Table
from spark_cmdi.io.sql import literal, refuse
from spark_cmdi.settings import Source

log = logging.getLogger(__name__)

BANNER = "%%matrixmarket"
_EDGE = re.compile(r"(0|-?[1-9]\d*)[ \t]+(0|-?[1-9]\d*)([ \t]|$)")


def _data_lines(text: str) -> list[str]:
    return [line for line in map(str.strip, text.split("\n")) if line and line[0] not in "#%"]


def is_snap(text: str) -> bool:
    """Whether all is comments and edges. Ids such as 007 are text, and left to the reader of delimited files."""
    lines = _data_lines(text)
    return bool(lines) and all(map(_EDGE.match, lines))


def _matrix_width(text: str, size: str, path: str) -> int:
    """The fields of an entry, if the matrix can be a graph's."""
    banner = text.partition("\n")[0].strip()
    kind = re.fullmatch(
        rf"{BANNER}\s+matrix\s+coordinate\s+(real|integer|pattern)\s+(general|symmetric)", banner.lower()
    )
    if not kind:
        raise InputError(
            f"{path} starts with {banner[:80]!r}. Give a Matrix Market file in coordinate form: real, integer or "
            "pattern, and general or symmetric."
        )
    if len(size.split()) != 3 or size.split()[0] != size.split()[1]:
        raise InputError(
            f"{path} has the size {size!r}; give a square matrix, whose rows and columns are the vertices."
        )
    return 2 if kind[1] == "pattern" else 3


def read_graph(listing: Listing, source: Source, matrix: bool) -> Table:
    path = listing.first.path
    text = listing.text(listing.first, source.encoding)
    lines = _data_lines(text)
    if not lines:
        raise InputError(f"{path} has no edges in its first megabyte; give an edge list.")
    if matrix and len(listing.entries) > 1:
        raise InputError(f"{listing.path} has several Matrix Market files, each with its own vertices; give one.")
    width = _matrix_width(text, lines[0], path) if matrix else max(2, len(lines[0].split()))
    if width > 2 and not matrix:
        log.info("The third field of %s is the column weight.", path)
    # The line of sizes goes with the comments. An entry just like it would be a self-loop, which is dropped anyway.
    sizes = f"AND line != {literal(lines.pop(0))}" if matrix else ""
    frame = listing.load(listing.spark.read.format("text")).selectExpr(r"btrim(value, ' \t') AS line")
    frame = frame.where(f"left(line, 1) NOT IN ('', '#', '%') {sizes}")
    frame = frame.selectExpr("line", r"split(line, '[ \t]+') AS fields")

    advice = ". Mend the line or, for ids that are text, give --format csv."
    broken = refuse(f"A line of the input is not {width} fields that start with two whole numbers: ", "line", advice)
    ends = [
        f"if(size(fields) = {width} AND string({end}) = fields[{index}], {end}, {broken})"
        for index, end in enumerate(f"try_cast(fields[{index}] AS BIGINT)" for index in (0, 1))
    ]
    names = edge_names(width)
    frame = frame.selectExpr(*ends, *(f"get(fields, {index})" for index in range(2, width))).toDF(*names)
    rows = [row for row in map(str.split, lines[:SAMPLE_ROWS]) if len(row) == width]
    return listing.table(frame, {name: [row[index] for row in rows] for index, name in enumerate(names)})
