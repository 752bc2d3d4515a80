"""spark-submit jobs/cluster.py --help"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "lib"))  # In a clone the package need not be installed.

from spark_cmdi.cli import run

run("cluster")
