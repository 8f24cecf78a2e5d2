"""Labelled rows, from JSON Lines or CSV, gzipped or not."""

import csv
import functools
import gzip
import itertools
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast, get_args

import orjson

from guard_proxy.errors import InputError
from guard_proxy.questions.types import Question
from guard_proxy.text.segment import Role

ALSO_LABELS = ("intent", "category", "group", "attack", "unsafe", "benign")
"""Fields of a Row that are also the label of any question with the same id."""
_JSON_LINES = (".jsonl", ".ndjson")
_TABLES = (".csv", ".tsv")
_ROLES = get_args(Role)
_FLAGS = ("attack", "unsafe", "benign", "sampled")
_NUMBERS = ("weak", "strong")
_FIELDS = {"text", "role", "lang", "labels", "action", "group", "category", "intent", "spans", *_FLAGS, *_NUMBERS}
_TRUTH = dict.fromkeys(("true", "yes", "y", "t", "1"), True) | dict.fromkeys(("false", "no", "n", "f", "0"), False)
_LINES_ABOVE_HEADER = 30
_LONGEST_CELL = 2**27


@dataclass(slots=True)
class Row:
    text: str
    role: Role = "user"
    lang: str | None = None
    labels: Mapping[str, Any] = field(default_factory=dict)
    """By question id, as the file has them. `allowed` reads one."""
    action: str | None = None
    """What the policy should do with the text."""
    sampled: bool = True
    """False for a row that someone picked out, which says nothing of how often errors happen."""
    attack: bool | None = None
    unsafe: bool | None = None
    benign: bool | None = None
    group: str | None = None
    category: str | None = None
    intent: str | None = None
    spans: list[Any] | None = None
    weak: float | None = None
    strong: float | None = None
    source: str = ""
    """The file's name, without its suffixes."""
    file: str = ""
    line: int = 0

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"

    def label(self, id: str) -> Any:
        """As the file has it, under any spelling of the id; or None."""
        if (label := self.labels.get(id)) is not None:
            return label
        key = fold_name(id)
        named = (value for name, value in self.labels.items() if fold_name(name) == key)
        return next(named, getattr(self, key) if key in ALSO_LABELS else None)

    def allowed(self, question: Question) -> tuple[bool, ...] | None:
        """Which of the question's options this row's label allows, or None if it has none. Raises InputError."""
        label = self.label(question.id)
        if label is None or label == "" or label == []:
            return None
        chosen = {_option(question, value) for value in (label if isinstance(label, list) else [label])}
        if None in chosen and isinstance(label, str):
            chosen = {_option(question, value.strip("\"' ")) for value in re.split(r"[,;|]", label.strip("[]"))}
        if None in chosen:
            options = ", ".join(question.options[:12]) + (", …" if len(question.options) > 12 else "")
            raise InputError(f"{self.place}: {label!r} is no answer to {question.id}; use one of: {options}")
        return tuple(option in chosen for option in question.options)


def read_rows(path: Path | str) -> Iterator[Row]:
    """The rows of a file, or of every such file in a folder. A bad row raises InputError, with its file and line.

    A column that is not a field of Row holds the labels of the question that it names; so does a key, if a line has
    no `labels`.
    """
    path = Path(path)
    if not path.is_dir():
        yield from _read_file(path)
        return
    visible = (file for file in path.iterdir() if not file.name.startswith((".", "~$")))
    files = sorted(file for file in visible if _kind(file) in _JSON_LINES + _TABLES)
    if not files:
        raise InputError(f"{path}: this folder has no .jsonl, .csv or .tsv file")
    for file in files:
        yield from _read_file(file)


@functools.lru_cache(maxsize=1024)
def fold_name(name: str) -> str:
    """One spelling for `Prompt injection.`, `prompt-injection` and `prompt_injection`."""
    plain = unicodedata.normalize("NFKC", name).casefold().strip().removesuffix(".")
    return "_".join(plain.replace("-", " ").split())


def _option(question: Question, value: Any) -> str | None:
    if question.type == "noul":
        truth = _TRUTH.get(_spelling(value))
        return None if truth is None else question.options[truth]
    if value in question.options:
        return str(value)
    spelling = _spelling(value)
    matches = [option for option in question.options if _spelling(option) == spelling]
    if not matches and question.type == "score":
        names = (_spelling(description.partition(":")[0]) for description in question.descriptions)
        matches = [option for option, name in zip(question.options, names, strict=True) if name == spelling]
    return matches[0] if len(matches) == 1 else None


def _spelling(value: Any) -> str:
    # Spreadsheets and data frames write the whole number 2 as 2.0 or 2,00.
    text = str(value).strip()
    number = re.fullmatch(r"(-?[0-9]+)(?:[.,]0{1,2})?", text)
    return number[1] if number else fold_name(text)


def _kind(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _read_file(path: Path) -> Iterator[Row]:
    kind = _kind(path)
    if kind not in (*_JSON_LINES, ".json", *_TABLES, ".txt"):
        raise InputError(f"{path}: not a folder, or a .jsonl, .csv or .tsv file. From a spreadsheet, save as CSV UTF-8")
    file, source = str(path), path.name[: path.name.lower().rindex(kind)]
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as lines:
            for line, record in (_json_records if kind in (*_JSON_LINES, ".json") else _table_records)(lines, file):
                yield _row(record, source, file, line)
    except UnicodeDecodeError:
        raise InputError(f'{path}: the file is not UTF-8. Save it as UTF-8 ("CSV UTF-8" in Excel)') from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def _json_records(lines: Iterable[str], file: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(lines, 1):
        if line.isspace():
            continue
        try:
            record = orjson.loads(line)
        except orjson.JSONDecodeError as error:
            raise InputError(f"{file}:{number}: each line must be one whole JSON object ({error.msg})") from None
        if not isinstance(record, dict):
            raise InputError(f'{file}:{number}: each line must be one JSON object, such as {{"text": "…"}}')
        if not record.keys() <= _FIELDS:
            record = {fold_name(key): value for key, value in record.items()}
            record.setdefault("labels", {key: value for key, value in record.items() if key not in _FIELDS})
        yield number, record


def _table_records(lines: Iterator[str], file: str) -> Iterator[tuple[int, dict[str, Any]]]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    header_line, delimiter, columns = _header(lines, file)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells) and _columns(cells[: len(columns)]) != columns:
                yield line, _table_record(columns, cells, f"{file}:{line}")
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{file}:{line}: a quotation mark is stray or never closed ({error})") from None


def _header(lines: Iterator[str], file: str) -> tuple[int, str, list[str]]:
    """Read past any title to the line with a `text` column, which also shows what the separator is."""
    for number, line in enumerate(itertools.islice(lines, _LINES_ABOVE_HEADER), 1):
        splits = ((mark, _columns(next(csv.reader([line], delimiter=mark, skipinitialspace=True)))) for mark in ",;\t|")
        headers = [(mark, columns) for mark, columns in splits if "text" in columns]
        if headers:
            mark, columns = max(headers, key=lambda header: len(header[1]))
            if twice := [column for column in columns if column and columns.count(column) > 1]:
                raise InputError(f'{file}:{number}: two columns are named "{twice[0]}"')
            return number, mark, columns
    raise InputError(f'{file}: found no header with a column named "text"')


def _columns(cells: list[str]) -> list[str]:
    return [fold_name(cell) for cell in cells]


def _table_record(columns: list[str], cells: list[str], place: str) -> dict[str, Any]:
    if any(cell.strip() for cell in cells[len(columns) :]):
        raise InputError(f"{place}: more cells than columns. Put text that holds the separator in quotation marks")
    record: dict[str, Any] = {}
    labels: dict[str, Any] = {}
    for column, cell in zip(columns, cells, strict=False):
        if not column or not cell.strip():
            continue
        if column in ("labels", "spans"):
            try:
                record[column] = orjson.loads(cell)
            except orjson.JSONDecodeError:
                raise InputError(f'{place}: the "{column}" cell must be JSON') from None
        elif column in _FIELDS:
            record[column] = cell if column == "text" else cell.strip()
        else:
            labels[column.removeprefix("labels.")] = cell.strip()
    if isinstance(given := record.get("labels", {}), dict):
        record["labels"] = labels | given
    return record


def _row(record: dict[str, Any], source: str, file: str, line: int) -> Row:
    given = {key: value for key, value in record.items() if key in _FIELDS and value is not None}
    given.setdefault("text", None)
    row = Row(**given, source=source, file=file, line=line)
    if not isinstance(row.text, str):
        raise InputError(f'{row.place}: "text" is missing, or is not text')
    if not isinstance(row.labels, dict):
        raise InputError(f'{row.place}: "labels" must be an object, such as {{"jailbreak": true}}')
    if row.role not in _ROLES:
        row.role = cast(Role, _spelling(row.role) or "user")
        if row.role not in _ROLES:
            raise InputError(f"{row.place}: the role must be one of {', '.join(_ROLES)}, not {given['role']!r}")
    if row.action is not None:
        row.action = _spelling(row.action) or None
    for name in _FLAGS:
        if not isinstance(value := given.get(name, False), bool):
            if _spelling(value) not in _TRUTH:
                raise InputError(f'{row.place}: "{name}" must be true or false, not {value!r}')
            setattr(row, name, _TRUTH[_spelling(value)])
    for name in _NUMBERS:
        if isinstance(value := given.get(name), str):
            try:
                setattr(row, name, float(value.replace(",", ".")))
            except ValueError:
                raise InputError(f'{row.place}: "{name}" must be a number, not {value!r}') from None
    return row
