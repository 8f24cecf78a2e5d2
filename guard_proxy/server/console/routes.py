"""The console's paths, and the checks and headers that every one of them gets."""

from collections.abc import Awaitable, Callable

from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from guard_proxy.errors import InputError, ModelUnavailable
from guard_proxy.log.database import LogUnavailable
from guard_proxy.server.console import access, browsing, labelling
from guard_proxy.server.console.playground import playground
from guard_proxy.server.console.rendering import ASSETS, asset
from guard_proxy.server.console.visit import ROOT, Visit
from guard_proxy.server.context import Context
from guard_proxy.server.refusal import Refusal

Page = Callable[[Visit], Awaitable[Response]]

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cross-origin-resource-policy": "same-origin",
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


def routes(context: Context) -> list[Route]:
    def route(path: str, page: Page, *methods: str, public: bool = False) -> Route:
        async def endpoint(request: Request) -> Response:
            response = await _answer(Visit(context, request), page, public)
            for name, value in _HEADERS.items():
                response.headers.setdefault(name, value)
            return response

        return Route(ROOT + path, endpoint, methods=methods or ["GET"])

    return [
        route("", browsing.overview),
        route("/", browsing.overview),
        route("/decisions", browsing.decisions),
        route("/decisions.csv", browsing.decisions_download),
        route("/decisions/{id}", browsing.decision),
        route("/decisions/{id}/label", labelling.label, "POST"),
        route("/decisions/{id}/exception", labelling.exception, "POST"),
        route("/review", labelling.review),
        route("/sample", labelling.sample),
        route("/sample/draw", labelling.draw, "POST"),
        route("/labels.jsonl", labelling.labels_as_json_lines),
        route("/labels.csv", labelling.labels_as_csv),
        route("/playground", playground, "GET", "POST"),
        route("/sign-in", _sign_in, "POST", public=True),
        route("/sign-out", _sign_out, "POST"),
        route("/static/{name}", _asset, public=True),
        route("/{rest:path}", _missing),
    ]


async def _answer(visit: Visit, page: Page, public: bool) -> Response:
    request, context = visit.request, visit.context
    try:
        if access.is_cross_site(request):
            raise Refusal(403, "cross_site", "Another site may not use this console.")
        visit.admitted = await access.is_admitted(request, context)
        if not (visit.admitted or public):
            return await _locked(visit)
        if request.method == "POST":
            await visit.read_form()
        return await page(visit)
    except Refusal as refusal:
        return await visit.page("problem", refusal.status, message=refusal.message)
    except InputError as error:
        return await visit.page("problem", 400, message=str(error))
    except (TimeoutError, ClientDisconnect):
        return await visit.page("problem", 408, message="The form did not arrive whole.")
    except (LogUnavailable, ModelUnavailable) as error:
        return await visit.page("problem", 503 if context.log.config.enabled else 200, message=str(error))


async def _locked(visit: Visit, refused: bool = False) -> Response:
    if not visit.context.keys.has_admin:
        return await visit.page("locked", 403)
    wanted = visit.here if visit.request.method == "GET" else visit.form.get("next", ROOT)
    response = await visit.page("sign_in", 401, refused=refused, wanted=wanted)
    response.headers["www-authenticate"] = "Bearer"
    return response


async def _sign_in(visit: Visit) -> Response:
    if (token := await access.sign_in(visit.context, visit.form.get("key", ""))) is None:
        visit.admitted = False
        return await _locked(visit, refused=True)
    response = visit.back()
    secure = visit.request.headers.get("origin", "").startswith("https:")
    response.set_cookie(
        access.COOKIE, token, access.SESSION_SECONDS, path=ROOT, secure=secure, httponly=True, samesite="strict"
    )
    return response


async def _sign_out(visit: Visit) -> Response:
    await access.sign_out(visit.request, visit.context)
    response = RedirectResponse(ROOT, 303)
    response.delete_cookie(access.COOKIE, ROOT)
    return response


async def _asset(visit: Visit) -> Response:
    if (name := visit.request.path_params["name"]) not in ASSETS:
        return await _missing(visit)
    return Response(asset(name), media_type=ASSETS[name], headers={"cache-control": "max-age=86400"})


async def _missing(visit: Visit) -> Response:
    raise Refusal(404, "unknown_path", "The console has no such page.")
