"""Secrets that their own shape gives away: providers' keys, private keys, JWTs, passwords in URLs."""

import re
from collections.abc import Iterator

from guard_proxy.entities.assignments import TEMPLATE, WORDS
from guard_proxy.entities.scan import Hit, Scan, spotter

_PROVIDERS = {
    "anthropic": r"sk-ant-[\w-]{20,}",
    "openai": r"sk-[\w-]{20,}",
    "aws": r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b|ABSK[A-Za-z0-9+/]{60,}=*",
    "google": r"AIza[\w-]{35,}|ya29\.[\w.-]{30,}[\w-]|GOCSPX-[\w-]{24,}",
    "github": r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{40,}",
    "gitlab": r"gl(?:pat|rt|dt|ptt)-[\w-]{20,}(?:\.\w+)*",
    "slack": r"(?:xox[abeprs]|xapp)-[A-Za-z0-9-]{16,}|T[A-Z0-9]{8,12}/B[A-Z0-9]{8,12}/[A-Za-z0-9]{24}",
    "stripe": r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}|whsec_[A-Za-z0-9+/]{24,}",
    "huggingface": r"hf_[A-Za-z0-9]{30,}",
    "groq": r"gsk_[A-Za-z0-9]{40,}",
    "xai": r"xai-[A-Za-z0-9]{40,}",
    "perplexity": r"pplx-[A-Za-z0-9]{40,}",
    "replicate": r"r8_[A-Za-z0-9]{30,}",
    "nvidia": r"nvapi-[\w-]{40,}",
    "langsmith": r"lsv2_(?:pt|sk)_\w{30,}",
    "pinecone": r"pcsk_\w{40,}",
    "tavily": r"tvly-[\w-]{28,}",
    "npm": r"npm_[A-Za-z0-9]{36,}",
    "pypi": r"pypi-AgE[\w-]{40,}",
    "docker": r"dckr_pat_[\w-]{24,}",
    "sendgrid": r"SG\.[\w-]{16,}\.[\w-]{30,}",
    "twilio": r"SK[0-9a-f]{32}\b",
    "mailgun": r"key-[0-9a-f]{32}\b",
    "mailchimp": r"[0-9a-f]{32}-us\d\d?\b",
    "shopify": r"shp(?:at|ca|pa|ss)_[0-9a-fA-F]{32}",
    "square": r"sq0(?:atp|csp)-[\w-]{22,}",
    "digitalocean": r"do[por]_v1_[0-9a-f]{64}",
    "databricks": r"dapi[0-9a-f]{32}",
    "vault": r"hv[sb]\.[\w-]{24,}",
    "linear": r"lin_api_[A-Za-z0-9]{40}",
    "notion": r"(?:ntn|secret)_[A-Za-z0-9]{43,}",
    "atlassian": r"ATATT3[\w=-]{40,}",
    "supabase": r"sbp_[0-9a-f]{40}|sb_secret_[\w-]{20,}",
    "grafana": r"gl(?:sa|c)_[\w+/]{32,}=*",
    "telegram": r"\d{8,10}:AA[\w-]{33}",
    "jwt": r"eyJ[\w-]{8,}\.[\w-]{2,}\.[\w-]*(?:\.[\w-]+\.[\w-]+)?",
}
_tokens = spotter(rf"\b(?:{'|'.join(_PROVIDERS.values())})")

_KEY_OPENING = r"-----BEGIN [A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)?-----"
# A key that was cut short has no END line, and is as secret as a whole one.
PRIVATE_KEY = (
    rf"{_KEY_OPENING}(?:\s+(?:Proc-Type|DEK-Info|Version|Comment): [^\n]{{0,80}})*"
    r"(?:[\s\"',>#]*[A-Za-z0-9+/=\\]{16,})+"
    r"(?:(?:[\s\"',>#]+[A-Za-z0-9+/=]{1,15}){0,2}[\s\"',>#]*-----END [A-Z0-9 ]{0,40}-----)?"
)
private_keys = spotter(PRIVATE_KEY)

_url_passwords = spotter(r"://[^\s:/@\"'<>]{0,128}:[^\s/\"'<>]{1,256}@[\w\[]")


def secrets(scan: Scan) -> Iterator[Hit]:
    text = scan.text
    for start, end in _tokens(scan):
        token = text[start:end]
        # Long names in code have these prefixes too.
        if not WORDS.fullmatch(token) or max(map(len, re.split("[_.-]", token))) >= 16:
            name = next(name for name, pattern in _PROVIDERS.items() if re.fullmatch(pattern, token))
            yield "jwt" if name == "jwt" else "api_key", start, end, 1.0, name
    if "PRIVATE KEY" in text:
        yield from (("private_key", start, end, 1.0, "pem") for start, end in private_keys(scan))
    if "://" in text:
        for start, end in _url_passwords(scan):
            start = text.index(":", start + 3) + 1
            if not TEMPLATE.search(text[start : end - 2]):
                yield "password", start, end - 2, 1.0, "url"
