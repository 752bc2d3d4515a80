import json
from pathlib import Path

import pandas as pd
import pytest

from spark_cmdi.cli import main


class Run:
    """An output folder, read back."""

    def __init__(self, path):
        self.path = Path(path)

    def __fspath__(self):
        return str(self.path)

    __str__ = __fspath__

    @property
    def summary(self):
        return json.loads((self.path / "summary.json").read_text())

    @property
    def labels(self):
        return self.table("labels").sort_values("id", ignore_index=True)

    def table(self, name):
        return pd.read_parquet(self.path / name)


class Command:
    """The command, run in this process. Frames among its arguments are saved first; `...` is a new output."""

    def __init__(self, folder, capsys=None):
        self.folder, self.capsys, self.made = folder, capsys, 0

    def save(self, frame=None, files=1):
        self.made += 1
        path = self.folder / f"path{self.made}"
        for part in range(files if frame is not None else 0):
            path.mkdir(exist_ok=True)
            frame.iloc[part::files].to_parquet(path / f"{part}.parquet", index=False)
        return path

    def _call(self, arguments):
        output = self.save()
        paths = [output if a is ... else self.save(a) if isinstance(a, pd.DataFrame) else a for a in arguments]
        return main(list(map(str, paths))), Run(output)

    def __call__(self, *arguments):
        status, run = self._call(arguments)
        assert status == 0
        return run

    def printed(self, *arguments):
        self.capsys.readouterr()
        self(*arguments)
        return self.capsys.readouterr().out

    def refusal(self, *arguments):
        self.capsys.readouterr()
        status, run = self._call(arguments)
        out, err = self.capsys.readouterr()
        assert (status, out, err.count("error: "), "Traceback" in err) == (2, "", 1, False)
        assert not run.path.exists()
        return err.rpartition("error: ")[2]


@pytest.fixture
def job(spark, tmp_path, capsys):
    return Command(tmp_path, capsys)


@pytest.fixture(scope="module")
def shared_job(spark, tmp_path_factory):
    return Command(tmp_path_factory.mktemp("shared"))
