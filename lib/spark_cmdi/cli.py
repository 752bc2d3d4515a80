"""The command: arguments and a config file become values for one of the pipelines."""

import argparse
import gc
import json
import logging
import os
import sys
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NoReturn

from spark_cmdi import __version__
from spark_cmdi.commands import COMMANDS, Command
from spark_cmdi.errors import AlreadyDone, InputError
from spark_cmdi.runtime.secrets import redact, redact_arguments
from spark_cmdi.settings import Values, flag


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def _add_options(parser: argparse.ArgumentParser, command: Command) -> None:
    added = set[str]()  # Points and edge lists both have a --weight.
    for group in (*command.groups, *command.tolerated):
        section = parser.add_argument_group(group.__doc__ if group in command.groups else None)
        for item in (item for item in command.options(group) if item.name not in added):
            added.add(item.name)
            spec, text = item.metadata, item.metadata["help"]
            text += f": {', '.join(spec['choices'])}" if "choices" in spec else ""
            shown = ",".join(item.default) if isinstance(item.default, tuple) else item.default
            text += f" (default: {shown})" if shown else ""
            how: dict[str, Any] = {"metavar": spec["metavar"], "action": "append" if spec.get("repeat") else "store"}
            section.add_argument(
                flag(item.name),
                help=text.replace("%", "%%") if group in command.groups else argparse.SUPPRESS,
                **({"action": "store_true"} if spec["kind"] is bool else how),
            )


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="cmdi",
        description="Clustering by decoding information, on Apache Spark.",
        epilog="Start with `cmdi demo out`. `cmdi JOB --help` lists a job's options.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    jobs = parser.add_subparsers(title="jobs", dest="job", metavar="JOB", required=True)
    for name, command in COMMANDS.items():
        job = jobs.add_parser(
            name,
            help=command.purpose,
            description=command.purpose,
            usage=f"%(prog)s {command.arguments} [options]",
            epilog="examples:\n" + "\n".join(f"  cmdi {name} {example}" for example in command.examples),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        for argument in command.arguments.split():
            job.add_argument(argument.lower(), metavar=argument, help=argparse.SUPPRESS)
        job.add_argument("--config", metavar="FILE", help="a TOML file of options; the command line wins")
        _add_options(job, command)
    return parser


def _config(path: str, command: Command) -> dict[str, Any]:
    """The file's values for this job. It may hold other jobs' options too, but no unknown key."""
    try:
        given = {
            key.replace("-", "_"): value for key, value in tomllib.loads(Path(path).read_text("utf-8-sig")).items()
        }
    except (OSError, ValueError) as error:
        raise InputError(f"--config {path} cannot be read: {error}. Give a TOML file of options.") from error

    def names(*commands: Command) -> set[str]:
        return {item.name for c in commands for group in c.groups + c.tolerated for item in c.options(group)}

    if unknown := given.keys() - names(*COMMANDS.values()):
        raise InputError(f"{path} has the unknown key {min(unknown)!r}; keys are the names of options in --help.")
    return {key: value for key, value in given.items() if key in names(command)}


def parse(argv: Sequence[str] | None) -> tuple[Command, dict[str, Any]]:
    """The job, and the values that were given for it, checked before Spark starts."""
    try:
        given = vars(_parser().parse_args(argv))
    except InputError as error:
        raise InputError(redact_arguments(str(error), sys.argv[1:] if argv is None else argv)) from None
    command = COMMANDS[given.pop("job")]
    stored = _config(given.pop("config"), command) if "config" in given else {}
    values = stored | given
    for group in command.groups:
        if "conf" in given and "conf" in vars(group):
            values["conf"] = (*vars(group.pick(stored))["conf"], *given["conf"])
        group.pick(values)
    for name, refusal in command.required:
        if not values.get(name):
            raise InputError(refusal)
    return command, values


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))


@contextmanager
def _logging() -> Iterator[logging.Logger]:
    log, handler = logging.getLogger("spark_cmdi"), logging.StreamHandler()
    handler.setFormatter(_Redacting("%(asctime)s %(message)s", "%H:%M:%S"))
    before = log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield log
    finally:
        log.removeHandler(handler)
        log.setLevel(before[0])
        log.propagate = before[1]


def _perform(command: Command, values: Values) -> Any:
    from spark_cmdi.pipelines.start import session_for

    load = partial(resolve_name, f"spark_cmdi.pipelines.{command.function}")
    if not command.needs_spark:
        return load()(values)
    with session_for(values, command.inputs(values), meanwhile=load) as spark:
        return load()(spark, values)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a job and return the exit status: 0, 2 for bad settings or input, and 1 for anything else."""
    with _logging() as log:
        try:
            command, values = parse(argv)
            result = _perform(command, values)
        except AlreadyDone as done:
            log.info("The output already holds this run, so nothing was changed.")
            result = done.summary
        except InputError as error:
            print(f"error: {redact(str(error))}", file=sys.stderr)
            return 2
        except Exception:
            log.exception("The job failed. Run the same command again to resume it.")
            return 1
    if isinstance(result, dict):
        from spark_cmdi.pipelines.outcome import outcome

        result = outcome(result, values["output"]) if "format_version" in result else json.dumps(result, indent=2)
    print(redact(result))
    return 0


def run(job: str | None = None) -> None:
    """The entry point. It exits only on failure, since some platforms take any exit for one."""
    if "PYSPARK_GATEWAY_PORT" in os.environ:
        from spark_cmdi.runtime.jvm import separate_stderr

        separate_stderr()
    status = main([job, *sys.argv[1:]] if job else None)
    gc.freeze()  # Python would spend most of a second on looking through the libraries' objects as it exits.
    if status:
        sys.exit(status)
