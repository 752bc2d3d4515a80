"""The ways in which a job ends early without having failed itself."""


class InputError(ValueError):
    """Bad settings or input. The message names the cause and the fix; the command prints it and exits with 2."""


class AlreadyDone(Exception):
    """The output holds the very run that was asked for. That is a success: retries must be harmless."""

    def __init__(self, summary: dict) -> None:
        self.summary = summary
