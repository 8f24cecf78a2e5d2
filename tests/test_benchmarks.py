"""The stress command's own judgement, since a check that cannot fail would show nothing."""

import sys

import pytest

if sys.platform != "linux":
    pytest.skip("the benchmarks need Linux", allow_module_level=True)

from benchmarks.harness.load import Reply
from benchmarks.harness.page import fill
from benchmarks.stress.soak import verdict


def streamed(text):
    body = "".join(f'data: {{"delta": {{"content": "{text[at : at + 4]}"}}}}\n\n' for at in range(0, len(text), 4))
    return Reply(200, {}, body.encode(), 0, 0)


@pytest.mark.parametrize(
    "kind, text, expected",
    [
        ("streamed", "ticket-7 user7@private.example.com", "right"),
        ("streamed", "ticket-77 user7@private.example.com", "crossed"),
        ("streamed", "ticket-7 user8@private.example.com", "crossed"),
        ("streamed", "ticket-7 <EMAIL_0123abcd>", "wrong"),
        ("attack", "ticket-7 user7@private.example.com", "wrong"),
    ],
)
def test_the_soak_tells_a_clients_own_reply_from_anothers(kind, text, expected):
    assert verdict(7, kind, streamed(text)) == expected


def test_only_the_measured_tables_of_a_page_are_replaced(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("Prose\n<!-- a -->\nold\n<!-- end -->\nMore\n<!-- b -->\nkept\n<!-- end -->\n")
    fill(page, {"a": r"new \1"})
    assert page.read_text() == "Prose\n<!-- a -->\nnew \\1\n<!-- end -->\nMore\n<!-- b -->\nkept\n<!-- end -->\n"
