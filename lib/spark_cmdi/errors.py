"""The one error that users can put right."""


class InputError(ValueError):
    """Bad settings or input. The message names the cause and the fix; the command prints it and exits with 2."""
