"""One request to the console: its query and form, the log, and the page that answers it."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from guard_proxy.errors import InputError
from guard_proxy.log.database import Database, LogUnavailable
from guard_proxy.server.console.rendering import templates
from guard_proxy.server.context import Context
from guard_proxy.server.refusal import Refusal

T = TypeVar("T")

ROOT = "/console"
MOST_FORM_BYTES = 2 * 2**20
_FLUSH_SECONDS = 0.1


@dataclass
class Visit:
    context: Context
    request: Request
    admitted: bool = False
    form: dict[str, str] = field(default_factory=dict)
    now: float = field(default_factory=time.time)

    def query(self, name: str) -> str:
        return self.request.query_params.get(name, "").replace("\0", "").strip()[:500]

    def number(self, name: str, default: int) -> int:
        given = self.query(name)
        if given and not (given.isascii() and given.isdigit() and int(given) < 2**63):
            raise InputError(f"{name} must be a whole number")
        return int(given) if given else default

    async def read_form(self) -> None:
        body = b""
        async with asyncio.timeout(self.context.guard.policy.limits.client_timeout):
            async for chunk in self.request.stream():
                if len(body := body + chunk) > MOST_FORM_BYTES:
                    raise Refusal(413, "request_too_large", f"a form may be {MOST_FORM_BYTES >> 20} MB at most")
        self.form = dict(parse_qsl(body.decode(errors="replace")))

    def connect(self) -> Database:
        """Blocks, briefly waiting for this worker's latest decisions. Raises LogUnavailable."""
        log = self.context.log
        if not log.config.enabled:
            raise LogUnavailable("The decision log is off. Take `log: false` out of the policy to keep decisions.")
        log.flush(_FLUSH_SECONDS)
        return log.connect()

    async def with_log(self, work: Callable[[Database], T]) -> T:
        def connected() -> T:
            with self.connect() as database:
                return work(database)

        return await asyncio.to_thread(connected)

    def link(self, path: str, **changes: object) -> str:
        """To another page, or the same, with this page's query less what is changed to nothing."""
        query = {name: value for name, value in (dict(self.request.query_params) | changes).items() if value}
        return f"{ROOT}{path}?{urlencode(query)}".removesuffix("?")

    @property
    def here(self) -> str:
        return self.link(self.request.scope["path"].removeprefix(ROOT))

    def back(self, otherwise: str = ROOT) -> Response:
        """To the page that the form names, which can only be one of the console's."""
        wanted = self.form.get("next", "")
        return RedirectResponse(wanted if wanted.startswith((f"{ROOT}/", f"{ROOT}?")) else otherwise, 303)

    async def page(self, template: str, status: int = 200, **values: Any) -> Response:
        def render() -> str:
            shared = {"visit": self, "context": self.context, "policy": self.context.guard.policy}
            return templates().get_template(f"{template}.html").render(shared | values)

        return HTMLResponse(await asyncio.to_thread(render), status)
