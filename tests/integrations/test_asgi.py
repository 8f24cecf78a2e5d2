import asyncio
import json
import threading
from types import SimpleNamespace

import httpx2
import openai
import pytest
from fastapi import BackgroundTasks, FastAPI, Request, WebSocket
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import HTMLResponse, Response, StreamingResponse
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from guard_proxy.integrations.asgi import GuardMiddleware
from tests.support import formats
from tests.support.policies import chat, guard_of, one_rule
from tests.support.servers import running_app
from tests.support.sidecar import ANA, MARKER, PLACEHOLDER, POLICY, BrokenModel, example, parrot, user

FORMS = {
    "text": ("text/plain", lambda piece: piece, ""),
    "bare": ("text/event-stream", lambda piece: f"data: {piece}\n\n", "data: [DONE]\n\n"),
    "events": (
        "text/event-stream",
        lambda piece: f"event: token\ndata: {json.dumps({'kind': 'token', 'text': piece})}\n\n",
        "event: end\ndata: bye\n\n",
    ),
    "lines": ("application/x-ndjson", lambda piece: json.dumps({"token": piece}) + "\n", '{"done":true}\n'),
}


def an_app(guard, seen):
    app = FastAPI()
    app.add_middleware(GZipMiddleware, minimum_size=1)
    app.add_middleware(GuardMiddleware, guard=guard, paths=["/chats/{name}", "/api/v1/chat/completions"])

    @app.post("/chats/{name}")
    async def own(name: str, request: Request, later: BackgroundTasks):
        body = seen.body = await request.json()
        if name == "crash":
            raise RuntimeError("the app's own fault")
        if name == "endless":
            return Watched(endless(body["message"]), media_type="text/plain")
        if name == "page":
            return HTMLResponse(f"<p>{body['message']}</p>")
        if name in FORMS:
            kind, event, end = FORMS[name]
            return StreamingResponse(iter([*map(event, body["message"]), end]), media_type=kind)
        later.add_task(seen.background.set)
        return {"said": [body.get("message")], "action": request.state.guard.action}

    async def endless(text):
        while True:
            yield f"{text}. "
            await asyncio.sleep(0.01)

    class Watched(StreamingResponse):
        async def __call__(self, *arguments):
            try:
                await super().__call__(*arguments)
            finally:
                seen.stopped.set()

    @app.post("/api/v1/chat/completions")
    async def completions(request: Request):
        body = seen.body = await request.json()
        says = parrot(SimpleNamespace(text=json.dumps(body)))
        if body.get("stream"):
            return StreamingResponse(
                iter(formats.events("/chat/completions", body, says)), media_type="text/event-stream"
            )
        return formats.whole("/chat/completions", body, says)

    @app.post("/other")
    async def other(request: Request):
        return Response(await request.body())

    @app.websocket("/chats/socket")
    async def socket(connection: WebSocket):
        await connection.accept()

    return app


@pytest.fixture(scope="module")
def served(guard):
    seen = SimpleNamespace()
    with running_app(an_app(guard, seen)) as url, httpx2.Client(base_url=url, timeout=120) as seen.client:
        seen.url = url
        yield seen


@pytest.fixture
def app(served):
    served.body, served.background, served.stopped = None, threading.Event(), threading.Event()
    return served


def test_the_example(beside_policy):
    names = {}
    exec(example("integrations.md", "In front of a FastAPI route", "python"), names)
    with running_app(names["app"]) as url:
        reply = httpx2.post(f"{url}/chat", json={"message": ANA})
        assert reply.json() == {"reply": f"You said: {ANA}", "action": "redact"}
        assert httpx2.post(f"{url}/chat", json={"message": MARKER}).status_code == 400


@pytest.mark.parametrize("path", ["/chats/a", "/chats/a/", "/%63hats/a"])
@pytest.mark.parametrize(
    "body",
    [
        {"message": MARKER},
        {"input": {"question": MARKER}},
        {"messages": [user(MARKER)], "session": "7"},
        {"message": MARKER, "history": chat("user: hi", "assistant: hello")},
    ],
)
def test_a_block_never_reaches_the_route(app, path, body):
    reply = app.client.post(path, json=body)
    assert (reply.status_code, reply.json()["error"]["code"], app.body) == (400, "content_filter", None)
    assert reply.headers["x-guard-rules"] == "marker"


def test_the_route_gets_the_edited_body_and_the_client_the_real_values(app):
    history = chat(f"user: {MARKER}", "assistant: No.")
    reply = app.client.post("/chats/a", json={"message": f"I am {ANA}", "history": history, "account": ANA})
    assert reply.json() == {"said": [f"I am {ANA}"], "action": "drop"}
    assert PLACEHOLDER.search(app.body["message"]) and MARKER not in json.dumps(app.body)
    assert (app.body["account"], app.body["history"][1]) == (ANA, history[1])
    assert app.background.wait(30)


def streamed(form, reply):
    if form == "text":
        return reply.text
    lines = [line.removeprefix("data: ") for line in reply.text.splitlines() if line and not line.startswith("event")]
    return "".join(
        line if form == "bare" else json.loads(line).get("text", json.loads(line).get("token", ""))
        for line in lines[:-1]
    )


@pytest.mark.parametrize("form", FORMS)
def test_a_stream_of_single_characters_is_restored_and_screened(app, form):
    said = f"🙂 42 {ANA} <"
    reply = app.client.post(f"/chats/{form}", json={"message": said})
    assert streamed(form, reply) == said and reply.text.endswith(FORMS[form][2])
    blocked = app.client.post(f"/chats/{form}", json={"message": "a green falcon flies"})
    assert "codename" in blocked.text and "falcon" not in streamed(form, blocked)


@pytest.mark.parametrize("name", ["a", "page"])
def test_an_output_rule_blocks_a_whole_reply(app, name):
    reply = app.client.post(f"/chats/{name}", json={"message": "green falcon"})
    assert (reply.status_code, reply.headers["x-guard-rules"]) == (400, "codename")


def test_nothing_is_restored_into_a_page(app):
    assert ANA not in app.client.post("/chats/page", json={"message": ANA}).text


def test_the_route_is_stopped_by_a_block_and_by_a_client_that_leaves(app):
    assert "codename" in app.client.post("/chats/endless", json={"message": "green falcon"}).text
    assert app.stopped.wait(30)
    app.stopped.clear()
    with app.client.stream("POST", "/chats/endless", json={"message": "hi"}) as reply:
        assert next(filter(None, reply.iter_text())).startswith("h")
    assert app.stopped.wait(30)


def test_a_path_of_the_proxys_is_read_in_its_dialect(app):
    with openai.OpenAI(base_url=f"{app.url}/api/v1", api_key="k") as client:
        with pytest.raises(openai.BadRequestError, match="marker"):
            client.chat.completions.create(model="m", messages=[user(MARKER)])
        whole = client.chat.completions.create(model="m", messages=[user(ANA)])
        with client.chat.completions.stream(model="m", messages=[user(ANA)]) as stream:
            for reply in (whole, stream.get_final_completion()):
                message = reply.choices[0].message
                assert (message.content, json.loads(message.tool_calls[0].function.arguments)) == (
                    f"To {ANA}.",
                    {"to": ANA},
                )
    assert ANA not in json.dumps(app.body)


def test_respond_answers_in_the_routes_place(app):
    assert app.client.post("/chats/a", json={"message": "opening hours?"}).json() == {"response": "Nine to five."}
    assert app.body is None


@pytest.mark.parametrize(("body", "cause"), [("message=hi", "JSON"), ('{"said": "hi"}', "none of the fields")])
def test_a_body_that_cannot_be_read_is_refused(app, body, cause):
    assert cause in app.client.post("/chats/a", content=body).json()["error"]["message"] and app.body is None


def test_the_rest_of_the_app_is_as_it_was(app):
    assert app.client.post("/other", content=MARKER).text == MARKER
    assert app.client.get("/chats/a").status_code == 405
    assert httpx2.post(f"{app.url}/chats/crash", json={"message": "hi"}).status_code == 500


def test_a_websocket_is_no_way_round(app):
    with pytest.raises(InvalidStatus, match="403"):
        connect(app.url.replace("http", "ws") + "/chats/socket", proxy=None)


@pytest.mark.parametrize(
    ("policy", "model", "status"),
    [(one_rule("jailbreak"), BrokenModel(), 503), ("limits: {max_body_bytes: 5}", None, 413)],
)
def test_failure_is_closed(policy, model, status):
    seen = SimpleNamespace(body=None)
    with running_app(an_app(guard_of(policy, model=model), seen)) as url:
        assert (httpx2.post(f"{url}/chats/a", json={"message": "hi"}).status_code, seen.body) == (status, None)


def test_shadow_mode_changes_nothing():
    seen, said = SimpleNamespace(), f"{MARKER} {ANA} green falcon"
    with running_app(an_app(guard_of(POLICY.replace("version: 1", "mode: shadow")), seen)) as url:
        reply = httpx2.post(f"{url}/chats/text", json={"message": said})
    assert (reply.text, seen.body["message"], reply.headers["x-guard-action"]) == (said, said, "block")
