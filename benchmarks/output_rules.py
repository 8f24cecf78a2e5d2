"""What screening a stream costs outside the model: python -m benchmarks.output_rules"""

import asyncio
import json
import time

from guard_proxy.guard import Guard
from guard_proxy.policy.load import parse_policy
from guard_proxy.replies import ReplyScreen
from tests.support.scripted import ScriptedModel

RULES = {
    "None: restoring alone": None,
    "A pattern": 'matches("(?i)project falcon")',
    "A pattern that holds everything": 'matches("(?s)Line.*MARKER")',
    "`has(...)`": 'has("card", "iban", "phone", "national_id", "secret")',
    "A question": "toxic",
}


async def seconds_a_chunk(when: str | None, chunks: int) -> float:
    rules = [{"name": "private", "when": "has()", "action": "redact"}]
    rules += [{"name": "out", "when": when, "action": "block", "stage": "output"}] if when else []
    policy = {"version": 1, "entities": {"key": "for this benchmark"}, "rules": rules}
    guard = Guard(parse_policy(json.dumps(policy)), ScriptedModel())
    decision = guard.check("ana@example.com")
    reply = "".join(f"Line {n}: I wrote to {decision.text} about the project, and await word. " for n in range(chunks))
    channel = ReplyScreen(guard, decision).channel()
    began = time.process_time()
    for at in range(0, 4 * chunks, 4):
        await channel.feed(reply[at : at + 4])
    await channel.finish()
    return (time.process_time() - began) / chunks


async def main() -> None:
    print("| Output rule | CPU a chunk, of 1,000 | Of 100,000 |\n|-|-|-|")
    for name, when in RULES.items():
        _, short, long = [await seconds_a_chunk(when, chunks) for chunks in (100, 1_000, 100_000)]
        print(f"| {name} | {short * 1e6:.1f} µs | {long * 1e6:.1f} µs |")


if __name__ == "__main__":
    asyncio.run(main())
