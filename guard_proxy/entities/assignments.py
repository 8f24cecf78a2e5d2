"""Secrets that only the name before them gives away: `DB_PASSWORD=…`, `"api_key": "…"`, `my password is …`."""

import re
from collections.abc import Iterator

from guard_proxy.entities.scan import Hit, Scan, spotter

_PASSWORD = "pass(?:word|wd|phrase|code|wort)|pwd|_pass|kennwort|wachtwoord|mot de passe|senha|contrasena|parola"
_KEY = (
    "(?:api|access|secret|private|account|auth|app|client|license|master|signing|encryption|subscription)[_ -]?key"
    "|secret|token|bearer|authorization"
)
_names = spotter(rf"(?i)(?:{_PASSWORD}|(?:{_KEY})(?:_(?:base|value|prod|live|dev|test|staging|\d))?)\b")
_PASSWORD_NAME = re.compile(rf"(?i){_PASSWORD}")
# Each starts with a rare letter, which `re` skips to quickly.
_FOREIGN_PASSWORD = re.compile("ña(?<=ontraseña)|ło(?<=asło)|ароль|şifre|Şifre|ösenord|密码|密碼|パスワード|비밀번호")

LONGEST_PHRASE = 64
_VALUE = re.compile(
    rf"""(?x)
    (?: ["'\]*]{{0,3}} [ \t]{{0,16}} (?P<sign> :=|=>|[:=](?!=) ) (?:\*\*(?=[ ]))? [ \t]{{0,16}}
      | [ ]? (?: is|was|ist|est|es|é|to|是|为|は|는 ) :? [ ]? | [ ] )
    (?: (?:Bearer|Basic|Token) [ ] )?
    (?: (?P<quote> ["'`] ) "? (?: (?:Bearer|Basic|Token) [ ] )?
        (?P<quoted> (?![ ),;+.]) (?: [!#-&(-_a-~]{{4,512}}+ | [ !#-&(-_a-~]{{8,{LONGEST_PHRASE}}}+ ) ) (?P=quote)
      | (?P<bare> [!#-&(-:<-\[\]-_a-~]{{4,512}}+ ) (?![À-ɏ]) )"""
)
# What stands before the name in a query, an ODBC string or a libpq string.
_IN_QUERY = re.compile(r"[?&]\w*\Z")
_IN_CONNECTION_STRING = re.compile(r"=[^\s,]*(?:; ?| )\Z")

TEMPLATE = re.compile(
    r"^(?:\$[A-Za-z_]+$|\$[A-Z_\d]+$|\$\(|%\(?\w+[)%]?s?$|[<{\[].*[a-zA-Z][>}\]]*$)|\$\{|\{\{|\*\*\*|\.\.\."
)
_STAND_IN = re.compile(
    r"(?i)^(?:[~.]*/[a-z._-]+(?:/|$)|\w+://|true$|false$|null$|none$)|your|placeholder|redacted|xxxx"
)
_STOCK_WORD = re.compile(
    r"(?i)(?:my|the|new|old|db|user)?[_-]?(?:pass(?:word|wd)?|pwd|secret|string|required|change_?me)"
)
_CODE = re.compile(
    r"[A-Za-z_]\w*+(?:\.[A-Za-z_]\w*+)*+(?:[(\[<][\w.,=]*[)\]>]+[,:]?|[(\[<][a-z_.,=\d]*)"
    r"|[a-z_]+(?:\.[A-Za-z_]\w*+)++[),\]]*|(?:[a-z_]++\d*+(?:\.\w++)*+[(\[]|\*+\)).*"
)
_VARIABLE = re.compile(r"[A-Za-z]+\d?(?:_[A-Za-z]+\d?)+|(?:new_?|user_?)?(?:password|pass|pwd)\d")
_MIXED = re.compile(r"(?=.*[A-Za-z])(?=.*(?:\d|[!*+].|[@#$%^&]))")
_RANDOM = re.compile(
    r"(?=.*\d)(?=.*[A-Za-z])(?:[\w+/=.~-]{16,}|(?=.*[!@#$%^&])[\w!@#$%^&*()=+-]{32,})"
    r"|(?=(?>.*?[a-z][A-Z]){5})[A-Za-z+/=]{16,}"
)
WORDS = re.compile(r"(?:(?:[a-z]++\d?|[A-Z]++\d?|\d{1,4})(?:[_.-]|$))++")
# An agent must be able to pass these on under another name, and they open nothing.
_PAGING = re.compile(r"(?i)(?:pag\w{1,8}|next|continu\w{0,5}|cursor|sync|resume|delta|skip)[_ -]?\Z")


def assignments(scan: Scan) -> Iterator[Hit]:
    text = scan.text
    names = [(start, end, bool(_PASSWORD_NAME.fullmatch(text, start, end))) for start, end in _names(scan)]
    if not text.isascii():
        names += [(*name.span(), True) for name in _FOREIGN_PASSWORD.finditer(text)]
    for first, last, is_password in names:
        if match := _VALUE.match(text, last):
            before = text[max(0, first - 32) : first]
            value = _value(match, before)
            if len(value) < 4 or TEMPLATE.search(value) or _STAND_IN.search(value):
                continue
            if _is_password(value, match, text[first:last], before) if is_password else _is_key(value, before):
                start = match.start("quoted" if match["quote"] else "bare")
                yield "password" if is_password else "api_key", start, start + len(value), 0.8, "assignment"


def _value(match: re.Match[str], before: str) -> str:
    if match["quote"]:
        return match["quoted"]
    value = match["bare"].partition("&")[0] if _IN_QUERY.search(before) else match["bare"]
    return "" if _CODE.fullmatch(value) else value.rstrip(".,:)]}>").removesuffix("**")


def _is_key(value: str, before: str) -> bool:
    """The "token" of a blockchain has an address, which starts with 0x."""
    named = WORDS.fullmatch(value) or value.startswith("0x") or _PAGING.search(before)
    return not named and bool(_RANDOM.fullmatch(value))


def _is_password(value: str, match: re.Match[str], name: str, before: str) -> bool:
    if " " in value:
        # More often this is the label of a form's field.
        return not _PASSWORD_NAME.search(value) and (match["sign"] == "=" or bool(re.search(r"[A-Za-z]\d", value)))
    # In an environment file or a connection string, whatever follows the sign is the value.
    is_setting = name.isupper() or _IN_QUERY.search(before) or _IN_CONNECTION_STRING.search(before)
    if is_setting and re.match(r"=[^ ]", match[0]):
        return True
    if len(value) < 6 or _STOCK_WORD.fullmatch(value) or _VARIABLE.fullmatch(value):
        return False
    return bool((match["sign"] and match["quote"]) or _MIXED.match(value) or (value.isdigit() and match["sign"]))
