"""Who may use the console, and from where."""

import hashlib
import secrets
import time
from urllib.parse import urlsplit

from starlette.requests import Request

from guard_proxy.policy.access import key_digest
from guard_proxy.server.context import Context
from guard_proxy.server.settings import is_loopback
from guard_proxy.upstream.headers import bare_key

COOKIE = "guard_console"
SESSION_SECONDS = 12 * 3600
_PROXY_HEADERS = ("forwarded", "via", "x-real-ip", "x-forwarded-", "x-original-", "x-envoy-", "cf-", "tailscale-")


def is_local(request: Request, listening_on: str) -> bool:
    """Straight from this machine, to this machine by name.

    A reverse proxy also connects from loopback, and a page whose DNS name has been rebound also runs in the user's
    own browser. The first gives itself away by its headers or, as nginx does, by HTTP/1.0; the second by its Host.
    """
    return (
        is_loopback(listening_on)
        and request.client is not None
        and is_loopback(request.client.host)
        and is_loopback(_host_name(request.headers.get("host", "")))
        and request.scope["http_version"] != "1.0"
        and not any(name.startswith(_PROXY_HEADERS) for name in request.headers)
    )


def is_cross_site(request: Request) -> bool:
    """Another site had the browser send this. It may link to a page, and no more."""
    headers = request.headers
    if (site := headers.get("sec-fetch-site")) is not None:
        followed_link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
        return site not in ("same-origin", "none") and not followed_link
    # Browsers send no Sec-Fetch headers over plain HTTP beyond loopback, but they do name the origin of a post.
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")


async def is_admitted(request: Request, context: Context) -> bool:
    """Once there is an admin key, it is needed from everywhere."""
    keys = context.keys
    if not keys.has_admin:
        return is_local(request, context.settings.host)
    given = (request.headers.get(name) for name in ("x-guard-key", "authorization"))
    if any(value and keys.is_admin(bare_key(value)) for value in given):
        return True
    token = request.cookies.get(COOKIE)
    until, _, digest = ((token and await context.recall(_note(token))) or "").partition(" ")
    return bool(digest) and time.time() < int(until) and keys.is_admin_digest(bytes.fromhex(digest))


async def sign_in(context: Context, key: str) -> str | None:
    """A token for the cookie, which so never holds the key. It stops working when the key does."""
    if not context.keys.is_admin(key):
        return None
    token = secrets.token_urlsafe(32)
    await context.remember(_note(token), f"{int(time.time()) + SESSION_SECONDS} {key_digest(key).hex()}")
    return token


async def sign_out(request: Request, context: Context) -> None:
    if (token := request.cookies.get(COOKIE)) and await context.recall(_note(token)):
        await context.remember(_note(token), "0")


def _note(token: str) -> str:
    return f"console:{hashlib.sha256(token.encode()).hexdigest()}"


def _host_name(host: str) -> str:
    try:
        return "" if "@" in host else urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
