"""API keys, private keys, JWTs and passwords."""

import re
from collections.abc import Iterator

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
    r"(?:[\s\"',>#]*[A-Za-z0-9+/=\\]{16,})+(?:(?:[\s\"',>#]+[A-Za-z0-9+/=]{1,15}){0,2}[\s\"',>#]*-----END [A-Z0-9 ]{0,40}-----)?"
)
_private_keys = spotter(PRIVATE_KEY)

_url_passwords = spotter(r"://[^\s:/@\"'<>]{0,128}:[^\s/\"'<>]{1,256}@[\w\[]")

_PASSWORD_WORDS = (
    "password|passwd|passphrase|passcode|pwd|_pass|passwort|kennwort|wachtwoord|mot de passe|senha|contrasena|parola"
)
# Each starts with a rare letter, which `re` skips to quickly.
_FOREIGN_PASSWORD = re.compile(
    "ña(?<=ontraseña)|ło(?<=asło)|ароль|şifre|Şifre|ösenord|密码|密碼|パスワード|비밀번호|암호"
)
_KEY_WORDS = (
    "(?:api|access|secret|private|account|auth|app|client|license|master|signing|encryption|subscription)[_ -]?key"
    "|secret|token|bearer|authorization"
)
_names = spotter(rf"(?i)(?:{_PASSWORD_WORDS}|{_KEY_WORDS})\b")
_IS_PASSWORD = re.compile(rf"(?i){_PASSWORD_WORDS}")
_VALUE = re.compile(
    r"""(?x)
    (?: ["'\]*]{0,3} [ \t]{0,16} (?P<sign> :=|=>|[:=](?!=) ) \*{0,2} [ \t]{0,16}
      | [ ]? (?: is|was|ist|est|es|é|to|是|为|は|는 ) :? [ ]? | [ ] )
    (?: (?P<scheme> Bearer|Basic|Token ) [ ] )?
    (?: (?P<quote> ["'`] )["]? (?: (?:Bearer|Basic|Token) [ ] )? (?P<quoted> [!#-&(-_a-~]{4,512}+ ) (?P=quote)
      | (?P<bare> [!#-&(-:<-\[\]-_a-~]{4,512}+ ) (?![À-ɏ]) )"""
)
_STAND_IN = re.compile(
    r"(?i)^(?:[$%<{\[/~]|\.\.?/|\w+://)|your|example|placeholder|change_?me|redacted|xxxx|\*\*\*|\.\.\.|\$\{|\{\{"
    r"|^(?:my|the|new|old|db|user)?[_-]?(?:pass(?:word|wd)?|pwd|secret|token|true|false|null|none|string|required)$"
)
_CODE = re.compile(
    r"[A-Za-z_]\w*(?:(?:\.[A-Za-z_]\w*)*(?:[(\[<][\w.,=]*[)\]>]+|[(\[<][a-z_.,=\d]*)|(?:\.[A-Za-z_]\w*)+[)\]]*)"
)
_VARIABLE = re.compile(r"[A-Za-z]+\d?(?:_[A-Za-z]+\d?)+|(?:new_?|user_?)?(?:password|pass|pwd)\d")
_MIXED = re.compile(r"(?=.*[A-Za-z])(?=.*(?:\d|[!@#$%^&*+].|[@#$%^&]))")
# An agent must be able to pass these on under another name, and they open nothing.
_PAGING = re.compile(r"(?i)(?:page|pag\w{0,8}|next|continu\w{0,5}|cursor|sync|resume|delta|skip)[_ -]?token\Z")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=.~-]{16,}|(?=(?:.*?[a-z][A-Z]){5})[A-Za-z+/=]{16,}")
_WORDS = re.compile(r"(?:(?:[a-z]+|[A-Z]+|\d{1,4})(?:[_.-]|$))+")


def secrets(scan: Scan) -> Iterator[Hit]:
    text = scan.text
    for start, end in _tokens(scan):
        token = text[start:end]
        # Long names in code, and stand-ins such as sk-xxxx, have these prefixes too.
        if not _WORDS.fullmatch(token) or len(max(re.split("[_.-]", token), key=len)) >= 16:
            name = next(name for name, pattern in _PROVIDERS.items() if re.fullmatch(pattern, token))
            yield "jwt" if name == "jwt" else "api_key", start, end, 1.0, name
    if "PRIVATE KEY" in text:
        yield from (("private_key", start, end, 1.0, "pem") for start, end in _private_keys(scan))
    if "://" in text:
        for start, end in _url_passwords(scan):
            start = text.index(":", start + 3) + 1
            if not _STAND_IN.search(text[start : end - 2]):
                yield "password", start, end - 2, 1.0, "url"
    for start, end in _names(scan):
        if hit := _assigned(text, start, end, password=bool(_IS_PASSWORD.fullmatch(text, start, end))):
            yield hit
    if not text.isascii():
        yield from filter(None, (_assigned(text, *name.span(), True) for name in _FOREIGN_PASSWORD.finditer(text)))


def _assigned(text: str, name_start: int, name_end: int, password: bool) -> Hit | None:
    """The value that follows a name such as `DB_PASSWORD`, unless it is code, prose or a stand-in."""
    match = _VALUE.match(text, name_end)
    if not match:
        return None
    start, end = match.span("quoted" if match["quote"] else "bare")
    # In an environment file or a connection string, whatever follows the sign is the value.
    setting = (
        match["sign"] == "="
        and " " not in text[name_end:start]
        and (text[name_start:name_end].isupper() or ";" in text[max(0, name_start - 2) : name_start])
    )
    if not match["quote"]:
        in_query = re.search(r"[?&]\w*$", text[max(0, name_start - 24) : name_start])
        value = text[start:end].partition("&")[0] if in_query else text[start:end]
        end = start + len(value.rstrip(".,:)]}>").removesuffix("**"))
    value = text[start:end]
    if len(value) < 4 or _STAND_IN.search(value):
        return None
    if not password:
        if value.startswith("0x") or _PAGING.search(text, max(0, name_start - 16), name_end):
            return None
        random = _RANDOM.fullmatch(value) and not _WORDS.fullmatch(value) and not _CODE.fullmatch(value)
        return ("api_key", start, end, 0.8, "assignment") if random else None
    if not match["quote"] and (
        _CODE.fullmatch(value) or _CODE.fullmatch(match["bare"]) or (_VARIABLE.fullmatch(value) and not setting)
    ):
        return None
    stated = match["sign"] and match["quote"] and len(value) >= 6 and not _VARIABLE.fullmatch(value)
    if setting or stated or (len(value) >= 6 and (_MIXED.match(value) or (value.isdigit() and match[0][0] != " "))):
        return "password", start, end, 0.8, "assignment"
    return None
