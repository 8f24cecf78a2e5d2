"""Reading a policy, and refusing a wrong one with the file, the line and a suggestion."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from guard_proxy.errors import PolicyError
from guard_proxy.policy.compile import Compiler
from guard_proxy.policy.document import Document
from guard_proxy.policy.explain import explain
from guard_proxy.policy.expression import SimilarTo
from guard_proxy.policy.mistakes import Mistake
from guard_proxy.policy.own import own_questions
from guard_proxy.policy.policy import Policy
from guard_proxy.policy.rules import tests_of
from guard_proxy.policy.schema import PolicyConfig
from guard_proxy.policy.when import RESERVED

DEFAULT_POLICY = Path(__file__).with_name("default.yaml")
MAX_BYTES = 4 * 2**20
_MOST_REPORTED = 10


def load_policy(path: Path | str | None = None, environ: Mapping[str, str] = os.environ) -> Policy:
    """With no path, the packaged default. Raises PolicyError."""
    file = DEFAULT_POLICY if path is None else Path(path)
    try:
        with file.open("rb") as opened:
            text = opened.read(MAX_BYTES + 1)
    except OSError as error:
        raise PolicyError(f"{file}: cannot read the policy: {error.strerror}") from None
    if len(text) > MAX_BYTES:
        raise PolicyError(f"{file}: a policy may be {MAX_BYTES >> 20} MB at most; keep examples in files of their own")
    return _parse(text, "the default policy" if path is None else str(path), file.absolute().parent, environ, [file])


def parse_policy(
    text: str | bytes, source: str = "policy.yaml", folder: Path | None = None, environ: Mapping[str, str] = os.environ
) -> Policy:
    """Paths in it are relative to `folder`, by default that of `source`. Raises PolicyError."""
    return _parse(text, source, folder or Path(source).absolute().parent, environ, [])


def _parse(text: str | bytes, source: str, folder: Path, environ: Mapping[str, str], own: list[Path]) -> Policy:
    document = Document(text, source, environ)
    if not isinstance(document.data, dict):
        raise PolicyError(f'{source}:1:1: a policy is a mapping, and starts with "version: 1"')
    context: dict[str, Any] = {"folder": folder, "files": []}
    # A section whose entries are all commented out is an empty one.
    sections = {
        key: value for key, value in document.data.items() if value is not None or key not in PolicyConfig.model_fields
    }
    try:
        config = PolicyConfig.model_validate(sections, context=context)
    except ValidationError as error:
        raise _refusal(document, explain(error, PolicyConfig)) from None
    try:
        questions = own_questions(config, config.entities, config.upstreams, folder, RESERVED)
    except Mistake as mistake:
        raise _refusal(document, [mistake]) from None
    compiler = Compiler(config, questions)
    if compiler.mistakes:
        raise _refusal(document, compiler.mistakes)
    compared = [test.path for test in tests_of(compiler.rules, compiler.routes) if isinstance(test, SimilarTo)]
    named = list(dict.fromkeys([*context["files"], *questions.files, *_paths(config), *compared]))
    return Policy(
        config=config,
        rules=compiler.rules,
        routes=compiler.routes,
        known=compiler.known,
        own=questions,
        source=source,
        digest=_digest(text, named),
        files=(*own, *named),
        locate=document.locate,
    )


def _refusal(document: Document, mistakes: list[Mistake]) -> PolicyError:
    lines = dict.fromkeys(
        f"{document.locate(each.where, each.at_key, each.offset)}: {_subject(document, each)}{each}"
        for each in mistakes
    )
    ordered = sorted(lines, key=lambda line: [int(n) for n in re.findall(r":(\d+):(\d+): ", line)[0]])
    return PolicyError("\n".join(ordered[:_MOST_REPORTED]))


def _subject(document: Document, mistake: Mistake) -> str:
    match mistake.where:
        case ("rules" | "routes" | "tests" as section, int(index), *_):
            entry = document.data[section][index]
            name = entry.get("name") if isinstance(entry, dict) else None
            return f'{section[:-1]} "{name}": ' if name else f"{section[:-1]} {index + 1}: "
        case ("upstreams" | "questions" | "backends" | "keys" as section, str(name), *_):
            return f'{section[:-1]} "{name}": '
    return ""


def _paths(value: object) -> Iterator[Path]:
    """The files that are read for a section. The log is written, not read."""
    if isinstance(value, Path):
        yield value
    elif isinstance(value, BaseModel):
        yield from _paths([inner for name, inner in value if name not in ("log", "tests")])
    elif isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _paths(inner)


def _digest(text: str | bytes, files: list[Path]) -> str:
    digest = hashlib.sha256(text.encode(errors="replace") if isinstance(text, str) else text)
    for path in filter(Path.is_file, files):
        try:
            with path.open("rb") as opened:
                digest.update(hashlib.file_digest(opened, "sha256").digest())
        except OSError as error:
            raise PolicyError(f"{path}: {error.strerror}") from None
    return digest.hexdigest()[:12]
