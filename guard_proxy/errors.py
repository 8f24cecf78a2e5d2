"""The errors that callers are expected to catch."""

import shlex
import sys


def needs_extra(subject: str, extra: str) -> str:
    """Names this interpreter: after `scripts/serve`, a bare `pip` is that of another environment."""
    return f'{subject} needs the "{extra}" extra: {shlex.quote(sys.executable)} -m pip install "guard-proxy[{extra}]"'


class GuardProxyError(Exception):
    """A failure whose message names the cause and is fit to show to the user."""


class PolicyError(GuardProxyError):
    """A policy, or a file that it names, is wrong."""


class InputError(GuardProxyError, ValueError):
    """A request or a file of rows is malformed, or past a limit."""


class ModelUnavailable(GuardProxyError):
    """A model could not be loaded, failed, or gave no answer."""


class Overloaded(ModelUnavailable):
    """The queue in front of the models is full."""
