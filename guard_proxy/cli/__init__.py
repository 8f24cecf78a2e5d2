"""The command line. Each command is a module with `add_arguments(parser)` and `run(args)`."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

from guard_proxy.errors import GuardProxyError

FAILED = 1
"""The command worked, and the answer is no: a text was stopped, or a test failed."""
ERROR = 2

COMMANDS = {
    "serve": "run the proxy",
    "check": "screen a text, or a file of them, and show why",
    "init": "write a commented policy to start from",
    "test": "run the tests in a policy",
    "replay": "show what a new policy would change in the decision log",
    "eval": "measure a policy on labelled rows",
    "calibrate": "fit thresholds to labelled rows",
    "train": "fit a policy's own questions to their examples",
    "train-model": "retrain the built-in model",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Users' text in any script gets printed, and a terminal that cannot show it is no reason to fail.
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = argparse.ArgumentParser(prog="guard-proxy", description="A fast guardrail for LLM traffic.")
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    parsers = {name: commands.add_parser(name, help=text, description=text) for name, text in COMMANDS.items()}
    try:
        if arguments and arguments[0] in COMMANDS:
            # Only the chosen command is imported, so none pays for another's libraries.
            command = importlib.import_module(f"guard_proxy.cli.{arguments[0].replace('-', '_')}")
            command.add_arguments(parsers[arguments[0]])
            status: int = command.run(parser.parse_args(arguments))
            sys.stdout.flush()
            return status
        if parser.parse_args(arguments).version:
            from importlib.metadata import version

            print(f"guard-proxy {version('guard-proxy')}")
            return 0
        parser.print_help(sys.stderr)
    except BrokenPipeError:
        # The reader has left, as `head` does; Python would otherwise complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (GuardProxyError, OSError) as error:
        print(f"guard-proxy: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        # Python's own status for a crash is 1, which a script would take for a verdict.
        sys.excepthook(type(error), error, error.__traceback__)
    return ERROR
