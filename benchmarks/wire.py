"""What reading a request and relaying a stream cost, in CPU time.

    python -m benchmarks.wire

Streams go through a real `guard-proxy serve` process, from a mock upstream that sends one event to a packet.
"""

import asyncio
import json
import random
import statistics
import tempfile
import time
from pathlib import Path

import aiohttp
import psutil

from guard_proxy.text.segment import Edit
from guard_proxy.wire.body import dump, parse_body
from guard_proxy.wire.dialects import DIALECTS
from tests.proxy.clients import Called, Chat, Completions, Messages, Responses
from tests.support import formats
from tests.support.servers import serve_command

ADDRESS = "ana@example.com"
WORDS = "the order was shipped from our depot on Monday and should reach you within three working days".split()  # noqa: SIM905
STREAMS, CHUNKS = 50, 400
POLICY = """
version: 1
upstreams: {{mock: {{url: "{url}", dialect: any}}}}
rules:
  - {{name: private, when: 'has("email")', action: redact}}
"""
OUTPUT_RULE = """  - {{name: codename, when: 'matches("(?i)project falcon")', action: block, stage: output}}\n"""


def conversation(turns=50):
    """About 30,000 tokens: each turn has a question, a call, a result in JSON with escapes, and an answer."""
    rng = random.Random(0)

    def prose(words):
        return " ".join(rng.choices(WORDS, k=words))

    history = [("system", prose(400))]
    for turn in range(turns):
        rows = [{"id": row, "note": f"{prose(25)}\n{prose(25)}"} for row in range(6)]
        result = json.dumps({"rows": rows, "owner": ADDRESS if turn % 10 == 0 else None})
        history += [("user", prose(30)), Called(json.dumps({"query": prose(8)}), result), ("assistant", prose(60))]
    return history


def median_ms(work, runs=200):
    times = []
    for _ in range(runs):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return statistics.median(times) * 1e3


def reading(api):
    dialect, raw = DIALECTS[api.path], json.dumps({**api.body(conversation()), "tools": api.tools}).encode()
    parsed = dialect.read(parse_body(raw))
    found = [(index, segment.text.find(ADDRESS)) for index, segment in enumerate(parsed.submission.segments)]
    edits = [Edit(index, at, at + len(ADDRESS), "<EMAIL_1>", "redact") for index, at in found if at >= 0]
    read, edit = median_ms(lambda: dialect.read(parse_body(raw))), median_ms(lambda: dump(parsed.apply(edits)))
    return f"{parsed.submission.tokens:,} tokens: read in {read:.2f} ms, {len(edits)} edits written in {edit:.2f} ms"


async def upstream(reader, writer):
    head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
    await reader.readexactly(int(head.split("content-length:")[1].split()[0]))
    writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n")
    says = formats.Says([f"{WORDS[index % len(WORDS)]} " for index in range(CHUNKS)])
    for event in formats.events(head.split()[1].removeprefix("/v1"), {}, says):
        writer.write(event)
        await asyncio.sleep(0.01)
    writer.close()


async def microseconds_a_chunk(server, api, prompt):
    async def stream(session):
        async with session.post(server.url + api.path, json={**api.body(prompt), "stream": True}) as reply:
            assert (await reply.read()).count(b"data:") > CHUNKS

    process = psutil.Process(server.process.pid)
    async with aiohttp.ClientSession() as session:
        before = sum(process.cpu_times()[:2])
        await asyncio.gather(*(stream(session) for _ in range(STREAMS)))
        return (sum(process.cpu_times()[:2]) - before) / (STREAMS * CHUNKS) * 1e6


async def relaying(apis, folder):
    async with await asyncio.start_server(upstream, "127.0.0.1") as mock:
        url = f"http://127.0.0.1:{mock.sockets[0].getsockname()[1]}/v1"
        cases = {POLICY: {"untouched": "hi", "restoring": ADDRESS}, POLICY + OUTPUT_RULE: {"an output rule": "hi"}}
        for policy, prompts in cases.items():
            (file := Path(folder, "policy.yaml")).write_text(policy.format(url=url))
            with serve_command("--policy", file) as server:
                for name, prompt in prompts.items():
                    for api in apis:
                        cost = await microseconds_a_chunk(server, api, prompt)
                        print(f"{api.path:22} {name:15} {cost:.0f} µs a chunk")


def main():
    apis = [api("http://127.0.0.1") for api in (Chat, Responses, Messages, Completions)]
    for api in apis[:3]:
        print(f"{api.path:22} {reading(api)}")
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(relaying(apis, folder))


if __name__ == "__main__":
    main()
