"""Failures that the user can mend. The command line prints them as one line, with no traceback."""

import importlib.util


class InputError(Exception):
    """An input, model or state file cannot be used. The message names it."""


class UsageError(Exception):
    """The call itself is wrong."""


def require_extra(extra: str, module: str) -> None:
    """Name the extra to install if `module` is missing."""
    if importlib.util.find_spec(module) is None:
        raise UsageError(
            f"this needs the '{extra}' extra: in the source folder, run pip install '.[{extra}]'"
        )
