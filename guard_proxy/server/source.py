"""Where a server's policy comes from, and knowing when to read it again."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress

from guard_proxy.errors import PolicyError
from guard_proxy.policy.load import load_policy, parse_policy
from guard_proxy.policy.policy import Policy
from guard_proxy.server.settings import Settings
from guard_proxy.server.watch import FileWatch

# A broken policy may name a file that is yet to be written, and which we therefore do not watch.
_RETRY_SECONDS = 1.0


class PolicySource:
    def __init__(self, settings: Settings, environ: Mapping[str, str]) -> None:
        self._settings = settings
        self._environ = environ
        self._watch = FileWatch([settings.policy] if settings.policy else [])
        self._good_copy = settings.policy and settings.shared and settings.shared / "policy.yaml"
        self._retry_at = float("inf")

    def load(self) -> Policy:
        """Raises PolicyError."""
        self._retry_at = float("inf")
        started = time.monotonic()
        try:
            policy = self._with_upstream(load_policy(self._settings.policy, self._environ))
        except PolicyError:
            self._retry_at = time.monotonic() + max(_RETRY_SECONDS, 10 * (time.monotonic() - started))
            raise
        self._watch.follow(policy.files)
        return policy

    def due(self) -> bool:
        return self._watch.changed() or (time.monotonic() > self._retry_at and not self.moved_on)

    @property
    def moved_on(self) -> bool:
        """Whether the files are being saved again, so that what was just loaded may be half of a policy."""
        return self._watch.moved_on

    def keep_as_good(self) -> None:
        """For a worker that is started while the saved policy is broken. A full disk must not fail a reload."""
        if self._settings.policy and self._good_copy:
            with suppress(OSError):
                draft = self._good_copy.with_suffix(f".{os.getpid()}")
                draft.write_bytes(self._settings.policy.read_bytes())
                if not self.moved_on:
                    draft.replace(self._good_copy)

    def last_good(self) -> Policy | None:
        """The policy that the other workers have in force, if there are others."""
        if not self._good_copy or not self._good_copy.exists():
            return None
        source = str(self._settings.policy)
        return self._with_upstream(parse_policy(self._good_copy.read_bytes(), source, environ=self._environ))

    def _with_upstream(self, policy: Policy) -> Policy:
        return policy.with_upstream(self._settings.upstream) if self._settings.upstream else policy
