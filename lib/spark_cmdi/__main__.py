from spark_cmdi.cli import run

run()
