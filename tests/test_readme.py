"""The README's examples, run as they are written."""

import re
from pathlib import Path

from guard_proxy import Guard, load_builtin, parse_policy
from tests.support.servers import running_proxy

ROOT = Path(__file__).parents[1]


def example(language):
    return re.search(f"```{language}\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)[1]


def test_the_client_prints_what_its_comments_say(capsys):
    with running_proxy(model=load_builtin()) as url:
        exec(example("python").replace("http://127.0.0.1:8080", url), {})
    *printed, streamed = capsys.readouterr().out.split("\n", 3)
    assert printed == re.findall(r"\)  # (\w+)", example("python"))
    assert "echo" in streamed


def test_the_policy_routes_as_it_says():
    guard = Guard(parse_policy(example("yaml")))
    assert guard.check("Fix the off-by-one error in my Python loop").upstream == "large"
    assert guard.check("Hi! How are you today?").upstream == "small"


def test_every_link_between_the_docs_leads_somewhere():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    links = [
        page.parent / target
        for page in pages
        for target in re.findall(
            r"\]\(([\w./-]+)[#)]", re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.S)
        )
    ]
    assert links
    assert [link for link in links if not link.exists()] == []
