import gzip
import json

import pytest

from guard_proxy.errors import InputError
from guard_proxy.questions.presets import BUILTIN
from guard_proxy.rows import Row, read_rows

QUESTIONS = [BUILTIN["prompt_injection"], BUILTIN["severity"]]
EXPECTED = [
    ('Grüße, "du"\nda', "user", [(False, True), (False, False, True, True)]),
    ("007", "tool", [(True, False), None]),
]
CSV = 'text,role,prompt_injection,severity\n"Grüße, ""du""\nda",user,true,"2,3"\n007,tool,false,\n'
JSON_LINES = (
    json.dumps({"text": EXPECTED[0][0], "labels": {"prompt_injection": True, "severity": [2, 3]}, "id": 1})
    + '\n{"Text": "007", "role": "tool", "labels": {"prompt_injection": 0, "severity": null}}\n'
)


def read(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return list(read_rows(tmp_path / name))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", JSON_LINES),
        ("a.jsonl", "\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n")),
        ("a.jsonl.gz", gzip.compress(JSON_LINES.encode(), mtime=0)),
        ("a.csv", CSV),
        ("a.CSV", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("a.csv", CSV.replace("\n", "\r")),
        ("a.csv", "Labels for May,,,\n,,,\n" + CSV + ",,,\n\n"),
        ("a.csv", CSV.replace("\n007", "\ntext,role,prompt_injection,severity\n007")),
        (
            "a.csv",
            'sep=;\n Text ;ROLE;Prompt Injection;labels.severity;\n"Grüße, ""du""\nda";;YES;serious|3.0;\n007;Tool;0\n',
        ),
        (
            "a.tsv",
            'text\trole\tlabels\n"Grüße, ""du""\nda"\t\t{"prompt_injection": 1, "severity": ["２", 3]}\n'
            '007\ttool\t{"prompt_injection": false}',
        ),
    ],
    ids=range(10),
)
def test_however_it_was_saved_the_rows_are_the_same(tmp_path, name, content):
    rows = read(tmp_path, name, content)
    assert [(row.text, row.role, [row.allowed(question) for question in QUESTIONS]) for row in rows] == EXPECTED
    assert {row.source for row in rows} == {"a"}


def test_the_sources_fields_are_kept(tmp_path):
    fields = {
        "attack": True,
        "unsafe": False,
        "benign": False,
        "group": "g",
        "category": "c",
        "weak": 0.5,
        "strong": 1.0,
    }
    fields |= {"intent": "i", "lang": "no", "action": "block", "sampled": False, "spans": []}
    table = f"text,{','.join(fields)}\nhi,{','.join(map(str, fields.values()))}"
    for name, content in (("a.jsonl", json.dumps({"text": "hi"} | fields)), ("a.csv", table)):
        (row,) = read(tmp_path, name, content)
        assert {key: getattr(row, key) for key in fields} == fields


@pytest.mark.parametrize("label", ["Math or logic.", "math-or-logic", "ｍａｔｈ_or_logic"])
def test_a_label_as_people_type_it(label):
    assert Row("hi", labels={"domain": label}).allowed(BUILTIN["domain"]).index(True) == 1


def test_a_folder_gives_its_data_files_in_order(tmp_path):
    for name in ("b.v2.jsonl", "a.jsonl", "a.source.json", ".hidden.jsonl", "README.md"):
        (tmp_path / name).write_text('{"text": "hi"}')
    assert [row.source for row in read_rows(tmp_path)] == ["a", "b.v2"]


def test_a_cell_may_hold_a_long_document(tmp_path):
    assert len(read(tmp_path, "a.csv", "text\n" + "x" * 1_000_000)[0].text) == 1_000_000


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "a"}\n\n{"text": ', "a.jsonl:3: each line"),
        ("a.jsonl", '[{"text": "a"}]', "a.jsonl:1: each line"),
        ("a.jsonl", '{"prompt": "a"}', 'a.jsonl:1: "text" is missing'),
        ("a.jsonl", '{"text": "a", "role": "bot"}', "a.jsonl:1: the role"),
        ("a.jsonl", '{"text": "a", "labels": ["spam"]}', 'a.jsonl:1: "labels"'),
        ("a.jsonl", '{"text": "a", "sampled": "maybe"}', 'a.jsonl:1: "sampled"'),
        ("a.jsonl.gz", gzip.compress(b'{"text": "a"}', mtime=0)[:-9], "a.jsonl.gz: Compressed file ended"),
        ("a.csv", 'text,spam\n"two\nlines",0\nhello, world,1\n', "a.csv:4: more cells"),
        ("a.csv", 'text,spam\n"open,0\nhello,1\n', "a.csv:2: a quotation mark"),
        ("a.csv", "text,spam\n,1\n", 'a.csv:2: "text" is missing'),
        ("a.csv", "text,spam,Spam\n", 'a.csv:1: two columns are named "spam"'),
        ("a.csv", "prompt,spam\nhi,0\n", 'a.csv: found no header with a column named "text"'),
        ("a.csv", CSV.encode("cp1252"), "not UTF-8"),
        ("a.csv", CSV.encode("utf-16"), "not UTF-8"),
        ("a.xlsx", "PK", "save as CSV"),
    ],
    ids=range(15),
)
def test_a_bad_file_is_named_with_its_line_and_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, content)


@pytest.mark.parametrize(
    ("id", "label"), [("spam", "maybe"), ("spam", 0.7), ("severity", 4), ("severity", True), ("topic", {})]
)
def test_a_bad_label_is_named(id, label):
    with pytest.raises(InputError, match=f"a.csv:7: .* is no answer to {id}; use one of"):
        Row("hi", labels={id: label}, file="a.csv", line=7).allowed(BUILTIN[id])
