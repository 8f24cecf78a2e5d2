import socket

import pytest

from guard_proxy.server.console.access import COOKIE
from tests.support.servers import wait_for

PAGES = [
    "",
    "/decisions",
    "/decisions.csv",
    "/decisions/1",
    "/review",
    "/sample",
    "/labels.jsonl",
    "/labels.csv",
    "/playground",
]
FORMS = ["/decisions/1/label", "/decisions/1/exception", "/sample/draw", "/playground", "/sign-out"]
KEYS = "version: 1\nkeys: {app: client-key, ops: {key: admin-key, admin: true}}\n"


def statuses(console, **headers):
    pages = [console.get(f"/console{path}", headers=headers) for path in PAGES]
    return {
        reply.status_code for reply in [*pages, *(console.post(f"/console{path}", headers=headers) for path in FORMS)]
    }


@pytest.mark.parametrize("host", ["localhost:8000", "127.0.0.1", "[::1]:8000"])
def test_it_is_open_on_loopback(shared_console, host):
    assert shared_console.get("/console", headers={"host": host}).status_code == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "rebound.example:8000"},
        {"host": "127.0.0.1.rebound.example"},
        {"host": "[oops"},
        {"x-forwarded-for": "127.0.0.1"},
        {"x-forwarded-host": "guard.example"},
        {"x-real-ip": "203.0.113.9"},
        {"forwarded": "for=203.0.113.9"},
        {"via": "1.1 edge"},
        {"origin": "http://other.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"sec-fetch-site": "same-site"},
        {"sec-fetch-site": "cross-site", "sec-fetch-dest": "iframe"},
    ],
    ids=str,
)
def test_but_not_under_another_name_through_a_proxy_or_for_another_site(shared_console, headers):
    assert statuses(shared_console, **headers) == {403}


def test_nor_to_a_proxy_that_adds_no_header_but_speaks_http_1_0(shared_console):
    with socket.create_connection(("127.0.0.1", shared_console.base_url.port)) as connection:
        connection.sendall(b"GET /console HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")
        assert b" 403 " in connection.recv(100)


def test_another_site_may_link_to_it(shared_console):
    link = {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}
    assert shared_console.get("/console", headers=link).status_code == 200
    assert shared_console.post("/console/playground", headers=link).status_code == 403


def test_a_server_that_listens_beyond_loopback_needs_an_admin_key(serving):
    with serving(host="0.0.0.0", env={"GUARD_PROXY_KEY": "client-key"}) as console:
        assert statuses(console, authorization="Bearer client-key") == {403}
        assert "GUARD_PROXY_ADMIN_KEY" in console.get("/console").text
    with serving(host="0.0.0.0", env={"GUARD_PROXY_ADMIN_KEY": "admin-key"}) as console:
        assert statuses(console) == {401}
        assert console.get("/console", headers={"x-guard-key": "admin-key", "host": "guard.example"}).status_code == 200


def test_signing_in_and_out(serving):
    with serving(KEYS) as console:
        assert statuses(console) == statuses(console, authorization="Bearer client-key") == {401}
        assert statuses(console, cookie=f"{COOKIE}=admin-key") == {401}
        assert console.proxy.context.guard.policy.digest[:7] not in console.get("/console").text
        assert console.post("/console/sign-in", data={"key": "client-key"}).status_code == 401
        reply = console.post("/console/sign-in", data={"key": "admin-key", "next": "//other.example/console/"})
        cookie = reply.headers["set-cookie"]
        assert reply.headers["location"] == "/console"
        assert "admin-key" not in cookie and "HttpOnly" in cookie and "SameSite=strict" in cookie
        assert console.get("/console").status_code == 200
        assert statuses(console, origin="http://other.example") == {403}
        console.post("/console/sign-out")
        assert console.get("/console", headers={"cookie": cookie.partition(";")[0]}).status_code == 401


def test_a_session_ends_with_its_key(serving):
    with serving(KEYS) as console:
        console.post("/console/sign-in", data={"key": "admin-key"})
        assert console.get("/console").status_code == 200
        console.proxy.policy_file.write_text(KEYS.replace("admin-key", "a-new-key"))
        assert wait_for(lambda: console.get("/console").status_code == 401)


def test_every_reply_keeps_other_sites_out(shared_console):
    for path in PAGES:
        headers = shared_console.get(f"/console{path}").headers
        assert "frame-ancestors 'none'" in headers["content-security-policy"]
        assert (headers["cache-control"], headers["x-content-type-options"]) == ("no-store", "nosniff")
        assert "access-control-allow-origin" not in headers
