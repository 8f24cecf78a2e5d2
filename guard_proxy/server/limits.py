"""Request and token rates for each key."""

import math
from collections.abc import Mapping

from guard_proxy.policy.access import KeyConfig, LimitsConfig
from guard_proxy.server.refusal import Refusal
from guard_proxy.server.store import Store


class RateLimits:
    """Where the server has no keys, all clients share the allowance of the key None."""

    def __init__(self, keys: Mapping[str, KeyConfig], defaults: LimitsConfig, store: Store) -> None:
        self._keys = keys
        self._defaults = defaults
        self._store = store

    def token_limit(self, key: str | None) -> int | None:
        return self._keys.get(key or "", self._defaults).tokens_per_minute or self._defaults.tokens_per_minute

    async def take_request(self, key: str | None) -> None:
        limit = self._keys.get(key or "", self._defaults).requests_per_minute or self._defaults.requests_per_minute
        if limit:
            await self._take(key, "requests", 1, limit)

    async def take_tokens(self, key: str | None, tokens: int) -> None:
        if limit := self.token_limit(key):
            await self._take(key, "tokens", tokens, limit)

    async def charge_tokens(self, key: str | None, tokens: int) -> None:
        """For a reply, whose tokens are already spent: later requests wait for them."""
        if limit := self.token_limit(key):
            await self._store.spend(f"tokens:{key or ''}", tokens / limit, force=True)

    async def _take(self, key: str | None, unit: str, amount: int, limit: int) -> None:
        rate = f"the limit of {limit:,} {unit} a minute" + (f' for key "{key}"' if key else "")
        if amount > limit:
            message = f"this request alone has about {amount:,} {unit}, which is over {rate}"
            raise Refusal(429, "rate_limit_exceeded", message, {"retry-after": "60", "x-should-retry": "false"})
        if wait := await self._store.spend(f"{unit}:{key or ''}", amount / limit):
            headers = {"retry-after": str(math.ceil(wait)), "retry-after-ms": str(math.ceil(wait * 1000))}
            raise Refusal(429, "rate_limit_exceeded", f"{rate} is reached; try again in {math.ceil(wait)} s", headers)
