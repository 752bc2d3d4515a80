"""JSON Lines, JSON arrays and GeoJSON."""

import re

from py4j.protocol import Py4JJavaError
from pyspark.sql import DataFrame
from pyspark.sql.types import ArrayType, StructType

from spark_cmdi.errors import InputError
from spark_cmdi.io.read.geometry import SPACE
from spark_cmdi.io.read.listing import Listing, Table, charset
from spark_cmdi.io.sql import quote
from spark_cmdi.settings import Source

_COLLECTION = re.compile(r'"type"\s*:\s*"FeatureCollection"|"features"\s*:\s*\[\s*\{')
_SEVERAL_DOCUMENTS = re.compile(r"[\]}][ \t]*\n\s*[\[{]")  # Of a whole file, Spark would read only the first.
# GeoJSON from before RFC 7946 may name its coordinate system. These three are longitude and latitude.
_PROJECTED = re.compile(r'"crs"\s*:\s*\{[^}]*"name"\s*:\s*"(?![^"]*(CRS84|:4326|:4269|:4258)")')


def _fields(frame: DataFrame, name: str) -> list[str]:
    """The fields of a column of structs, or of arrays of them; none if there is no such column."""
    kind = frame.schema[name].dataType if name in frame.columns else None
    kind = kind.elementType if isinstance(kind, ArrayType) else kind
    return kind.names if isinstance(kind, StructType) else []


def _flatten(features: DataFrame, space: str) -> DataFrame:
    """A column for each property, beside the feature's own id and geometry."""
    own = [name for name in features.columns if name not in ("type", "properties", "bbox")]
    properties = _fields(features, "properties")
    taken = {name.lower() for name in properties}
    names = [f"feature_{name}" if name.lower() in taken else name for name in own]
    flat = features.withMetadata("geometry", {SPACE: space})
    return flat.selectExpr(*map(quote, own), *(["properties.*"] if properties else [])).toDF(*names, *properties)


def read_documents(listing: Listing, source: Source) -> Table:
    """JSON has no header, so Spark reads it twice: once to learn the columns."""
    text = listing.text(listing.first, source.encoding)
    whole_file = (bool(_COLLECTION.search(text)) or text.lstrip().startswith("[")) and not _SEVERAL_DOCUMENTS.search(
        text
    )
    reader = listing.spark.read.format("json").options(mode="FAILFAST", multiLine=whole_file)
    if source.encoding:
        reader = reader.options(encoding=charset(listing.spark, source.encoding), lineSep="\n")
    try:
        frame = listing.load(reader)
    except Py4JJavaError as error:
        if "Malformed records" not in str(error):
            raise
        cause = re.search(r"Json\w+Exception: (.*)", str(error))
        raise InputError(
            f"{listing.path} is not valid JSON: {cause[1][:200] if cause else 'a record is not an object'}. "
            "Give one object on each line, one array of objects, or GeoJSON."
        ) from None
    collection = "geometry" in _fields(frame, "features")
    if collection:
        frame = frame.selectExpr("inline(features)")
    if "coordinates" in _fields(frame, "geometry") and (collection or _fields(frame, "properties")):
        frame = _flatten(frame, "plane" if _PROJECTED.search(text) else "degrees")
    return listing.table(frame)
