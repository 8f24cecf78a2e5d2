"""Starlette, uvicorn and aiohttp relaying with no guard: `python -m benchmarks.harness.bare PORT UPSTREAM`."""

import sys
from functools import cache

import aiohttp
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route


@cache
def session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))


async def relay(request: Request) -> Response:
    reply = await session().post(sys.argv[2] + request.url.path, data=await request.body())
    if reply.content_type == "application/json":
        return Response(await reply.read(), media_type=reply.content_type)
    return StreamingResponse(reply.content.iter_any(), media_type=reply.content_type)


if __name__ == "__main__":
    app = Starlette(routes=[Route("/v1/{path:path}", relay, methods=["POST"])])
    uvicorn.run(app, port=int(sys.argv[1]), backlog=4096, log_level="error")
