"""`POST /v1/guard`: the decision on a text, on a conversation, or on each of a batch of them."""

from dataclasses import replace
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from starlette.responses import Response

from guard_proxy.entities.vault import Vault
from guard_proxy.errors import InputError
from guard_proxy.inputs import read_input
from guard_proxy.policy.decision import Decision
from guard_proxy.replies import SECRET_WITHHELD
from guard_proxy.server.context import Context
from guard_proxy.server.sidecar.endpoint import MAX_BATCH, Asked, json_reply, validated
from guard_proxy.text.segment import Role, Stage
from guard_proxy.wire.body import Json

_INLINE_CHECKS = 16
"""Each result has every answer, so a batch of short texts is much more work than its size suggests."""


class Check(BaseModel):
    model_config = ConfigDict(extra="allow")

    text: str | None = None
    messages: list[Json] | None = Field(None, min_length=1)
    role: Role | None = None
    stage: Stage = "input"
    model: str | None = None
    vault: Json | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.text is None) == (self.messages is None):
            raise ValueError("give either `text` or `messages`, or a `batch` of such checks")
        if self.vault is not None and self.stage != "output":
            raise ValueError('a `vault` restores a reply, so it needs "stage": "output"')
        return self


class Batch(BaseModel):
    batch: list[Any] = Field(max_length=MAX_BATCH)


class _Pending:
    """One check, between its request and its decision."""

    def __init__(self, body: Json, key: str | None) -> None:
        self._check = check = validated(Check, body)
        self._vault = None if check.vault is None else Vault.from_export(check.vault)
        given: Any = check.messages or check.text
        if self._vault:
            given = _restored(given, self._vault)
        self.submission, self._forwarded = read_input(given, check.role, check.stage, check.model, key)

    def settled(self, decision: Decision) -> Decision:
        if self._vault and self._vault.withheld:
            action = "flag" if decision.action == "allow" else decision.action
            decision = replace(decision, action=action, rules=(*decision.rules, SECRET_WITHHELD))
        return self._forwarded(decision)

    def result(self, decision: Decision) -> Json:
        body = decision.to_json()
        body["unscreened"] += [f"{name}: not a field of this endpoint" for name in self._check.model_extra or ()]
        if decision.vault and self._check.stage == "input":
            body["vault"] = decision.vault.export()
        return body


async def answer(context: Context, asked: Asked) -> Response:
    body, key, batched = asked.body, asked.key, "batch" in asked.body
    if batched and isinstance(body["batch"], list) and len(body["batch"]) > _INLINE_CHECKS:
        asked = replace(asked, large=True)
    checks = await asked.run(lambda: _batch(body, key) if batched else [_Pending(body, key)])
    decided = await context.decide_batch([check.submission for check in checks], all_answers=True)
    decisions = await asked.run(lambda: list(map(_Pending.settled, checks, decided)))
    for decision in decisions:
        context.record(decision, status=200)
    results = await asked.run(lambda: list(map(_Pending.result, checks, decisions)))
    return json_reply({"results": results}) if batched else json_reply(results[0], decisions[0].headers())


def _batch(body: Json, key: str | None) -> list[_Pending]:
    """`role`, `stage` and `model` beside the batch hold for each check that lacks its own."""
    shared = {name: value for name, value in body.items() if name != "batch"}
    if stray := shared.keys() - {"role", "stage", "model"}:
        raise InputError(f"only `role`, `stage` and `model` may stand beside `batch`, not `{min(stray)[:40]}`")
    checks = []
    for index, item in enumerate(validated(Batch, body).batch):
        check = item if isinstance(item, dict) else {"text": item}
        try:
            checks.append(_Pending(shared | ({"role": None} if "messages" in check else {}) | check, key))
        except InputError as error:
            raise type(error)(f"batch[{index}]: {error}") from None
    return checks


def _restored(node: Any, vault: Vault, arguments: bool = False) -> Any:
    if isinstance(node, dict):
        return {name: _restored(value, vault, name == "arguments") for name, value in node.items()}
    if isinstance(node, list):
        return [_restored(value, vault) for value in node]
    return vault.restore(node, arguments) if isinstance(node, str) else node
