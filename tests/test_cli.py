import subprocess
import sys
from pathlib import Path

import pytest

from spark_cmdi.cli import main, parse
from spark_cmdi.commands import COMMANDS

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("name", COMMANDS)
def test_help_needs_no_heavy_library_and_its_examples_parse(name):
    import shlex

    script = ROOT / "jobs" / f"{name}.py"
    start = [script] if name != "pack" else ["-m", "spark_cmdi", name]
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *start, "--help"], capture_output=True, text=True, cwd=ROOT / "lib"
    )
    assert "examples:" in result.stdout
    assert not any(f" {library}\n" in result.stderr for library in ("numpy", "pyspark", "pyarrow"))
    assert all(parse([name, *shlex.split(example)])[0] is COMMANDS[name] for example in COMMANDS[name].examples)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--k 0", "--k is 0; give at least 1"),
        ("--k 2.5", "a whole number"),
        ("--eps nan", "a finite number"),
        ("--lat y", "give both"),
        ("--clusters some", "auto, mdl"),
        ("--sigma 2", "--kernel gaussian"),
        ("--colour red", "--help"),
        ("--config missing.toml", "cannot be read"),
    ],
)
def test_bad_settings_get_one_line(capsys, options, words):
    assert main(["cluster", "in", "out", *options.split()]) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n"), words in err) == ("", 1, True)


def test_the_command_line_wins_over_the_config_file(tmp_path):
    config = tmp_path / "job.toml"
    config.write_text('k = 5\nmin-size = 9\nfeatures = ["a", "b"]\n[conf]\n"spark.a" = 1\n"spark.b" = 2\n')
    values = parse(["cluster", "in", "out", "--config", str(config), "--k", "7", "--conf", "spark.b=3"])[1]
    assert (values["k"], values["min_size"], values["features"]) == ("7", 9, ["a", "b"])
    assert values["conf"] == ("spark.a=1", "spark.b=2", "spark.b=3")
