"""Run the proxy."""

import argparse
from collections.abc import Callable
from pathlib import Path

from guard_proxy.server.settings import Settings
from guard_proxy.server.workers import serve


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--policy", type=Path, metavar="FILE", help="the policy; saving it takes effect at once")
    parser.add_argument("--upstream", metavar="URL", help="forward to this base URL, with the client's own key")
    parser.add_argument("--host", default="127.0.0.1", metavar="H", help="the address to listen on (%(default)s)")
    parser.add_argument("--port", type=_whole(0, 65535), default=8080, metavar="P", help="the port (%(default)s)")
    parser.add_argument("--workers", type=_whole(1, 1024), default=1, metavar="N", help="processes (%(default)s)")
    parser.add_argument("--log-format", choices=("text", "json"), default="text", help="of log lines (%(default)s)")
    parser.add_argument(
        "--grace",
        type=_whole(0, 86_400),
        default=600,
        metavar="SECONDS",
        help="how long open streams may go on after SIGTERM (%(default)s)",
    )


def run(args: argparse.Namespace) -> int:
    serve(Settings(args.policy, args.upstream, args.host, args.log_format), args.port, args.workers, args.grace)
    return 0


def _whole(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"expected a whole number from {least} to {most}")
        return int(text)

    return parse
