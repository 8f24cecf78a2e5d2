"""The errors that callers are expected to catch."""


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
