import pyspark
import pytest

from spark_cmdi.runtime.jars import NEWEST_FOR_ICEBERG

HAS_ICEBERG = pyspark.__version__.rpartition(".")[0] <= NEWEST_FOR_ICEBERG
needs_iceberg = pytest.mark.skipif(not HAS_ICEBERG, reason="Iceberg has no jar for this Spark")
