"""A program that uses Spark ML through Spark Connect: `python -m tests.connect_client URL FOLDER [bare]`.

PySpark is either classic or remote for a whole process, so this cannot share the tests' own.
"""

import sys

import pytest
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from spark_cmdi.errors import InputError
from spark_cmdi.ml import CMDI, CMDIModel
from spark_cmdi.pipelines import transform

url, folder, *bare = sys.argv[1:]
spark = SparkSession.builder.remote(url).getOrCreate()
frame, before = spark.read.parquet(f"{folder}/points"), spark.sql("SET").collect()
estimator = CMDI(latCol="lat", lonCol="lon", blockSize=400, cellCol="cell")
if bare:
    transform.most_bytes, other = lambda spark: 0, SparkSession.builder.remote(url).create()
    with pytest.raises(InputError, match="with workDir set"):
        estimator.fit(frame).transform(other.read.parquet(f"{folder}/points"))

    def refuse(*_):  # Spark has no setting that makes a server refuse these, as a serverless one does.
        raise PySparkException("Not supported")

    type(frame).persist = type(frame).localCheckpoint = type(spark.conf).set = refuse
    estimator.setWorkDir(f"{folder}/work")
model = estimator.fit(frame)
model.transform(frame).write.parquet(f"{folder}/fitted")

model.save(f"{folder}/model")
CMDIModel.load(f"{folder}/model").write().overwrite().save(f"{folder}/model")
stream = spark.readStream.schema(frame.schema).parquet(f"{folder}/points")
writers = [stream.writeStream.foreachBatch(lambda batch, _: model.transform(batch).write.parquet(f"{folder}/batches"))]
if not bare:
    writers.append(model.transform(stream).writeStream.option("path", f"{folder}/streamed"))
for index, writer in enumerate(writers):
    writer.option("checkpointLocation", f"{folder}/{index}").trigger(availableNow=True).start().awaitTermination()

assert spark.sql("SET").collect() == before
assert not spark.sql("SHOW VIEWS").collect()
