"""Trying a text against the policy in force. Nothing is forwarded, and nothing is logged."""

import asyncio
from typing import Any, get_args

from starlette.responses import Response

from guard_proxy.errors import InputError
from guard_proxy.log import labels
from guard_proxy.log.draft import Drafter, Outcome
from guard_proxy.log.exceptions import add_exception
from guard_proxy.log.logged import Logged
from guard_proxy.policy.decision import Decision
from guard_proxy.policy.logging import LogConfig
from guard_proxy.server.console.browsing import remedy_for
from guard_proxy.server.console.visit import Visit
from guard_proxy.text.segment import Role

MOST_CHARS = 200_000
_WHOLE_TEXT = LogConfig(text="full", max_chars=MOST_CHARS)
_AUTHORS = (*get_args(Role), "reply")


async def playground(visit: Visit) -> Response:
    # A browser sends each line break of a text area as CRLF.
    text = (visit.form.get("example") or visit.form.get("text", "")).replace("\r\n", "\n")
    author = "user" if "example" in visit.form else visit.form.get("author", "user")
    if author not in _AUTHORS:
        raise InputError(f"the author must be one of: {', '.join(_AUTHORS)}")
    if len(text) > MOST_CHARS:
        raise InputError(f"The playground takes {MOST_CHARS:,} characters at most; `guard-proxy check` takes more.")
    shown: dict[str, Any] = {"logged": None}
    if text.strip():
        how: dict[str, Any] = {"role": "assistant", "stage": "output"} if author == "reply" else {"role": author}
        decision = await visit.context.guard.acheck(text, all_answers=True, **how)
        shown = await asyncio.to_thread(_shown, decision, "spare" in visit.form)
    return await visit.page("playground", text=text, author=author, **shown)


def _shown(decision: Decision, spare: bool) -> dict[str, Any]:
    logged = Logged.of(Drafter(_WHOLE_TEXT, decision).draft(decision, Outcome()).finish())
    remedy = remedy_for(logged, decision.policy)
    if spare and remedy and remedy.file and (row := labels.row_of(logged, labels.implied(logged, "wrong"))):
        add_exception(remedy.file, row)
        remedy = remedy._replace(applied=True)
    return {"logged": logged, "decision": decision, "remedy": remedy}
