"""A policy's back ends, loaded."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path

from guard_proxy.entities.finders import Finders
from guard_proxy.entities.finding import Finding
from guard_proxy.errors import PolicyError
from guard_proxy.models.backends.backend import Backend, Reader
from guard_proxy.models.backends.hub import ClassifierReader, EntailmentReader
from guard_proxy.models.backends.judge import JudgeReader
from guard_proxy.models.backends.laya import LayaReader, local_laya, served_laya
from guard_proxy.models.encoder import LazyEmbedder
from guard_proxy.models.shortlist import cached_embed_fn, embed_fn_from_agent
from guard_proxy.policy.policy import Policy
from guard_proxy.policy.questions import BackendConfig
from guard_proxy.policy.rules import Rule


def build_backends(policy: Policy) -> dict[str, Backend]:
    """Raises PolicyError or ModelUnavailable."""
    embed = cached_embed_fn(embed_fn_from_agent(LazyEmbedder(policy.config.model.encoder)))
    masker = cache(lambda: _masker(policy))
    backends = {}
    for name, config in policy.backends.items():
        try:
            reader = _reader(name, config, policy)
        except PolicyError as error:
            raise PolicyError(f"{policy.locate(('backends', name))}: {error}") from None
        mask = masker() if config.remote and _redacting(policy) else str
        backends[name] = Backend(_versioned(name, config, policy), reader, config, embed, mask)
    return backends


def _reader(name: str, config: BackendConfig, policy: Policy) -> Reader:
    if config.upstream is not None:
        return JudgeReader(config, policy.upstreams)
    if config.is_server:
        return LayaReader(served_laya(name, config))
    source = config.laya or config.nli or config.classifier or ""
    if (folder := policy.own.folder / Path(source).expanduser()).is_dir():
        source = str(folder.resolve())
    if config.laya:
        return LayaReader(local_laya(source))
    return EntailmentReader(source) if config.nli else ClassifierReader(source, config.labels)


def _versioned(name: str, config: BackendConfig, policy: Policy) -> str:
    settings = config.model_dump_json(exclude={"api_key", "timeout", "max_pieces"})
    if config.upstream is not None:
        settings += policy.upstreams[config.upstream].model_dump_json(include={"url", "litellm", "model"})
    return f"{name}-{hashlib.sha256(settings.encode()).hexdigest()[:8]}"


def _redacting(policy: Policy) -> list[Rule]:
    return [rule for rule in policy.rules if "redact" in (rule.config.action, rule.config.on_abstain)]


def _masker(policy: Policy) -> Callable[[str], str]:
    """What the policy keeps from its upstreams must not reach a judge either."""
    finders = Finders(policy.entities)
    named = [test for rule in _redacting(policy) for test in rule.asks_for]

    def private(finding: Finding) -> bool:
        return finding.kind in policy.sensitive_kinds or any(test.accepts(finding) for test in named)

    def mask(text: str) -> str:
        parts, done = [], 0
        for finding in sorted(filter(private, finders.find(text)), key=lambda finding: finding.start):
            length = finding.end - finding.start
            parts += [text[done : finding.start], f"<{finding.kind.upper()}>".ljust(length, "*")[:length]]
            done = finding.end
        return "".join([*parts, text[done:]])

    return mask
