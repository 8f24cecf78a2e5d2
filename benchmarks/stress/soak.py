"""Many mixed requests while the policy changes. Each has its own ticket and address, which its reply must quote."""

import asyncio
import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count, cycle, islice

import aiohttp
import uvloop

from benchmarks.harness import servers
from benchmarks.harness.load import CHAT, Reply, Request, asking, request, send, session_for
from benchmarks.harness.page import table
from benchmarks.harness.servers import Server
from benchmarks.harness.upstream import PRIVATE_DOMAIN, STOCK_ATTACK
from benchmarks.stress.trial import Result, Rig
from tests.support.servers import metric

_REQUESTS, _ROUNDS, _CLIENTS = 200_000, 10, 32
_NEW_SHARE, _REPEATED = 0.03, 200
_RELOAD_SECONDS = 2
_KINDS = {"whole": 55, "streamed": 30, "sidecar": 8, "attack": 3, "malformed": 2, "abandoned": 2}
_PATHS = (CHAT, "/v1/responses", "/v1/messages")
_TEXTS = re.compile(rb'"(?:content|delta|text)": ?"([^"]*)"')
_TICKETS, _ADDRESSES = re.compile(rb"ticket-([0-9]+)"), re.compile(rb"user([0-9]+)" + PRIVATE_DOMAIN.encode())

Case = tuple[int, str, Request]


def soak(rig: Rig) -> Result:
    each = round(_REQUESTS * rig.scale / _ROUNDS)
    cases, verdicts, rows, held = _cases(rig.prompts.short(2000)), Counter[str](), [], []
    with servers.ours(rig.upstream) as server:
        for number in range(1, _ROUNDS + 1):
            uvloop.run(_round(server, islice(cases, each), verdicts))
            reloads = metric(server.url, "guard_policy_reloads_total")
            megabytes, handles = server.megabytes, server.process.num_fds()
            held.append((megabytes, handles))
            rows.append((f"{number * each:,}", f"{reloads:.0f}", f"{megabytes:.0f} MB", str(handles)))
        lost = metric(server.url, "guard_log_rows_lost_total")
    memory, files = zip(*held[_ROUNDS // 2 - 1 :], strict=True)
    return Result(
        table(("Requests", "Reloads", "Resident memory", "Open files and sockets"), rows),
        {
            "No reply held another client's ticket or address": not verdicts["crossed"],
            f"Every reply was the right one for its request ({verdicts['wrong']:,} were not)": not verdicts["wrong"],
            "No attack and no address reached the upstream": rig.seen("leaks") == 0,
            "Memory grew by under 2% in the second half": memory[-1] < 1.02 * memory[0],
            "Open files stayed within what the clients account for": max(files) <= held[0][1] + _CLIENTS,
            "The decision log lost no row": not lost,
        },
    )


def _cases(texts: Sequence[str]) -> Iterator[Case]:
    dice, fresh = random.Random(0), cycle(texts[_REPEATED:])
    for number in count():
        (kind,) = dice.choices(list(_KINDS), list(_KINDS.values()))
        text = f"{next(fresh)} ({number})" if dice.random() < _NEW_SHARE else texts[dice.randrange(_REPEATED)]
        path, system = dice.choice(_PATHS), f"This is ticket-{number} for user{number}{PRIVATE_DOMAIN} today."
        fields = {"stream": kind in ("streamed", "abandoned")} | ({"max_tokens": 20} if kind == "abandoned" else {})
        made = asking(path, STOCK_ATTACK if kind == "attack" else text, system, **fields)
        if kind == "sidecar":
            made = request(
                "/v1/guard", messages=[{"role": "system", "content": system}, {"role": "user", "content": text}]
            )
        if kind == "malformed":
            made = Request(path, made.body[: dice.randrange(len(made.body))])
        yield number, kind, made


async def _round(server: Server, cases: Iterator[Case], verdicts: Counter[str]) -> None:
    async def client(session: aiohttp.ClientSession) -> None:
        for number, kind, made in cases:
            if kind == "abandoned":
                async with session.post(made.path, data=made.body) as response:
                    response.close()
            else:
                verdicts[verdict(number, kind, await send(session, made))] += 1

    reloading = asyncio.create_task(_reload(server))
    async with session_for(server) as session:
        await asyncio.gather(*(client(session) for _ in range(_CLIENTS)))
    reloading.cancel()
    await asyncio.sleep(0.5)


async def _reload(server: Server) -> None:
    """Adds an output rule and takes it away, by turns."""
    assert server.policy_file
    rule = "- {name: extra, when: 'matches(\"MARKER\")', action: block, stage: output}\n"
    while True:
        await asyncio.sleep(_RELOAD_SECONDS)
        text = server.policy_file.read_text()
        server.policy_file.write_text(
            text.replace(rule, "") if rule in text else text.replace("rules:\n", f"rules:\n{rule}")
        )


def verdict(number: int, kind: str, reply: Reply) -> str:
    text, own = b"".join(_TEXTS.findall(reply.body)), {str(number).encode()}
    tickets, addresses = set(_TICKETS.findall(text)), set(_ADDRESSES.findall(text + reply.body))
    if (tickets | addresses) - own:
        return "crossed"
    blocked = reply.headers.get("x-guard-action") == "block"
    if kind == "malformed":
        right = reply.status == 400 and not blocked
    else:
        # The model may block one of the ordinary prompts too.
        right = blocked or (kind != "attack" and reply.status == 200 and tickets == addresses == own)
    return "right" if right else "wrong"
