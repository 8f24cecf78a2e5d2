import io
import json
import re
import subprocess
import sys

import pytest

from guard_proxy.cli import COMMANDS, main
from guard_proxy.policy.load import load_policy, parse_policy
from tests.support.scripted import ScriptedModel

POLICY = """\
version: 1
rules:
  - {name: marker, when: 'matches("MARKER")', action: block}
  - {name: rude, when: toxic, action: flag}
  - {name: mail, when: has(), action: redact}
tests:
  - {text: MARKER, action: block, rules: [marker]}
  - {text: hello, action: allow, upstream: echo}
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that holds p.yaml, and gives its status and what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("guard_proxy.guard.builtin_model", lambda config: ScriptedModel({"hmm": {"toxic": 0.6}}))
    (tmp_path / "p.yaml").write_text(POLICY)

    def command(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        return main(arguments), *capsys.readouterr()

    return command


def test_check_shows_the_reasons_and_a_bar_for_each_answer(run):
    status, out, _ = run("check", "--policy", "p.yaml", "hmm [bold]\x1b[2J ana@example.com")
    assert status == 0
    assert out.startswith(
        "REDACT\n  rule rude: flag (unsure)\n  rule mail: redact\n  forwarded as: hmm [bold] [2J <EMAIL_"
    )
    assert re.search(r"toxic +yes +█{12}░{8} +0\.60 +unsure", out)
    assert len(re.findall("[█░]{20}", out)) == 15


def test_check_tells_a_block_from_an_error(run):
    status, out, _ = run("check", "--policy", "p.yaml", "--json", "-", stdin="\ufeffæ MARKER".encode())
    body = json.loads(out)
    assert (status, body["action"], body["text"], len(body["answers"])) == (1, "block", "æ MARKER", 15)
    assert run("check", "--policy", "none.yaml", "hi") == (
        2,
        "",
        "guard-proxy: none.yaml: cannot read the policy: No such file or directory\n",
    )
    assert run("check", "-", stdin=b"\xff")[::2] == (2, "guard-proxy: standard input is not UTF-8 text (at byte 0)\n")
    assert run("check", "--file", "none.jsonl")[0] == 2


ROWS = '\ufeff{"id": 7, "text": "hi"}\r\n\r\n{"messages": [{"role": "user", "content": "MARKER"}]}\r\n"plain"'


def test_check_streams_json_lines(run, tmp_path):
    (tmp_path / "rows.jsonl").write_bytes(ROWS.encode())
    for source in ("rows.jsonl", "-"):
        status, out, err = run("check", "--policy", "p.yaml", "--file", source, stdin=ROWS.encode())
        rows = [json.loads(line) for line in out.splitlines()]
        assert [(row["line"], row["action"]) for row in rows] == [(1, "allow"), (3, "block"), (4, "allow")]
        assert (status, rows[0]["row_id"], err) == (1, 7, "3 rows: 2 allow, 1 block\n")
    assert "--file rows.jsonl" in run("check", "rows.jsonl")[2]


def test_a_bad_row_is_named_and_the_rest_go_on(run):
    lines = b'{"txt": "a"}\n{oops\n{"text": 5}\n{"text": "a", "role": "boss"}\n{"messages": "hi"}\n{"text": "ok"}\n'
    status, out, err = run("check", "--policy", "p.yaml", "--file", "-", stdin=lines)
    assert [("error" in json.loads(line)) for line in out.splitlines()] == [True] * 5 + [False]
    assert (status, re.findall(r"standard input:(\d)", err)) == (2, list("12345"))


def test_test_passes_fails_and_warns(run, tmp_path):
    assert run("test", "p.yaml")[:2] == (0, "p.yaml: 2 passed, 0 failed\n")
    (tmp_path / "q.yaml").write_text(POLICY.replace("text: MARKER", "text: hmm"))
    status, out, _ = run("test", ".")
    assert status == 1
    assert 'q.yaml:7:5: FAIL "hmm": expected the action block, got flag; expected the rule marker to fire' in out
    assert "rules that fired: rude (flag, abstained)" in out
    routes = "routes:\n- {when: toxic, upstream: echo}\n- {when: toxic and spam, upstream: echo}\n- upstream: echo\n"
    (tmp_path / "policy.yaml").write_text(POLICY + routes)
    assert run("test")[0] == 0
    status, out, _ = run("test", "--strict", "--policy", "policy.yaml")
    assert (status, out.split(": earlier")[0]) == (1, "policy.yaml:11:3: warning: route 2 is unreachable")
    (tmp_path / "q.yaml").write_text("version: 1\nrulez: []")
    assert run("test", "q.yaml", "p.yaml")[0] == 2


def test_init_writes_the_default_policy_and_never_overwrites(run, tmp_path):
    assert run("init")[0] == 0
    assert load_policy("policy.yaml").config == load_policy().config
    assert json.loads((tmp_path / "guard-proxy.schema.json").read_text()) == json.loads(run("init", "--schema")[1])
    assert (run("init", "p.yaml")[0], (tmp_path / "p.yaml").read_text()) == (2, POLICY)
    assert run("init", "--force", "p.yaml")[0] == 0


def test_the_examples_in_inits_comments_load(run, tmp_path):
    run("init")
    text = re.sub(r"(?m)^# (?=[a-z_]+:|  [a-z]+:|  -|    upstream)", "", (tmp_path / "policy.yaml").read_text())
    policy = parse_policy(text, environ={"OPENAI_API_KEY": "a", "WEBSITE_KEY": "b"})
    assert (len(policy.routes), list(policy.keys), len(policy.config.retrieved)) == (2, ["website"], 1)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"usage: guard-proxy {command}" in capsys.readouterr().out


def test_the_list_of_commands_imports_none_of_them():
    script = "import sys; from guard_proxy.cli import main; main(['--version']); sys.exit('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).startswith("guard-proxy ")
