"""`guard-proxy init`: write a commented policy, and the JSON Schema that gives editors completion."""

import argparse
import json
from pathlib import Path

from guard_proxy.errors import InputError
from guard_proxy.policy.load import DEFAULT_POLICY
from guard_proxy.policy.schema import json_schema

_SETTINGS = DEFAULT_POLICY.with_name("settings.yaml")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", default="policy.yaml", metavar="FILE", help="default: policy.yaml")
    parser.add_argument("--force", action="store_true", help="replace the file if it exists")
    parser.add_argument("--schema", action="store_true", help="only print the JSON Schema")


def run(args: argparse.Namespace) -> int:
    schema = json.dumps(json_schema(), indent=2)
    if args.schema:
        print(schema)
        return 0
    file = Path(args.file, "policy.yaml") if Path(args.file).is_dir() else Path(args.file)
    schema_file = file.with_name("guard-proxy.schema.json")
    rules = DEFAULT_POLICY.read_text(encoding="utf-8").partition("version: 1\n")[2]
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with file.open("w" if args.force else "x", encoding="utf-8") as written:
            written.write(f"# yaml-language-server: $schema={schema_file.name}\n")
            written.write(_SETTINGS.read_text(encoding="utf-8") + rules)
    except FileExistsError:
        raise InputError(f"{file} exists; name another file, or replace it with --force") from None
    schema_file.write_text(schema + "\n", encoding="utf-8")
    print(f"Wrote {file}, and {schema_file.name} for your editor. Next:")
    print(f"  guard-proxy test {file}\n  guard-proxy serve --policy {file}")
    return 0
