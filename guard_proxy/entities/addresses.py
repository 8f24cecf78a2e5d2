"""E-mail and IP addresses."""

import ipaddress
import re
from collections.abc import Iterator

from guard_proxy.entities.scan import Hit, Scan, spotter

# Scripts that are written without spaces are left out, or the words next to an address would become part of it.
LETTERS = "A-Za-zÀ-ÖØ-öø-ɏΑ-ωЀ-ӿ"
_DOMAIN = re.compile(rf"(?:@|%40)((?:[{LETTERS}0-9][{LETTERS}0-9-]{{0,62}}+\.){{1,8}}([{LETTERS}]{{2,24}}+))(?![0-9])")
_LOCAL_REVERSED = re.compile(rf"(?:[{LETTERS}0-9._+-]|(?<=[A-Za-z])'(?=[A-Za-z]\b))+")
_URL_USER = re.compile(r"://[^\s/@\"',;]*\Z")
# In code, @ multiplies matrices and opens decorators.
_CODE = re.compile(r"""@(?:self\.|[\w.]{0,64}\.\w{4,24}\([)"'\d-])""")
_FILE_TYPES = frozenset(
    "png jpg jpeg gif svg webp avif ico css js ts tsx jsx json yaml yml txt html py service socket timer dot".split()  # noqa: SIM905
)

_ipv4 = spotter(r"\b\d{1,3}(?:\.\d{1,3}){3,}\b")
_ipv6 = spotter(r"\b[0-9A-Fa-f]{1,4}(?::[0-9A-Fa-f]{0,4}){2,}(?:(?:\.\d{1,3}){3})?")
_VERSION = re.compile(
    r"(?i)(?:version|\bver\b|\bv\b|release|build|firmware|section|clause|chapter|wersj|§|oid\b|oid_|identifier|spec)\w*[^\w\n]{0,5}\Z"
    r"|(?:[a-z]/|[a-z]-|[=~<>]=|\w\.)\Z"
)
_NETWORK = re.compile(r"(?i)\bip|addr|host|server|from|client|connect|ping|ssh|://")
# What pip, conda, Poetry, npm and Maven put between a package's name and its version.
_PACKAGE = re.compile(r"(?<![\w.-])([A-Za-z][\w.-]*+)(?:[ \t]++[(v]?| ?[=~<>]=? ?\"?[~^]?|@|\"?: ?\"?[~^]?)\Z")
_LISTED = re.compile(r"(?m)^[ \t+*-]*+[A-Za-z][\w.-]*+[ \t=(]++\d++\.\d++(?!\.\d+\.\d)")
_HYPHENATED = re.compile(r"[a-z]-[a-z]")
_MACHINE = re.compile(
    r"(?i)(?:ip|addr|address|host|\A(?:server|client|from))\Z|\b(?:inet|dns|gateway|peer|remote|source|src|dst|forwarded)\b"
)
_RESOLVERS = frozenset({"1.1.1.1", "1.0.0.1", "8.8.8.8", "8.8.4.4", "9.9.9.9", "208.67.222.222", "114.114.114.114"})
_DOCUMENTATION = tuple(
    map(ipaddress.ip_network, ("192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24", "2001:db8::/32"))
)


def emails(scan: Scan) -> Iterator[Hit]:
    text = scan.text
    if "@" not in text and "%40" not in text:
        return
    for domain in _DOMAIN.finditer(text):
        at = domain.start()
        if _CODE.match(text, at):
            continue
        before = text[max(0, at - 128) : at]
        local = _LOCAL_REVERSED.match(before[::-1])
        name = local[0].rstrip(".+-") if local else ""
        if not name or name == "tig" or domain[2].lower() in _FILE_TYPES or _URL_USER.search(before):
            continue  # "tig" is git@host, read backwards.
        yield "email", at - len(name), domain.end(), 1.0, "email"


def ips(scan: Scan, private: bool) -> Iterator[Hit]:
    """Addresses that could be a person's: with `private`, those of local networks too."""
    text = scan.text
    for start, end in _ipv4(scan):
        value, before = text[start:end], text[max(0, start - 32) : start]
        if value in _RESOLVERS or _VERSION.search(before) or _is_package_version(text, start, value):
            continue
        # 4.2.1.13 is a version or a heading, unless the text is about networks.
        small = max(map(int, value.split("."))) < 32 or value.endswith(".0")
        if (not small or private or _NETWORK.search(before)) and _is_personal(value, private):
            yield "ip", start, end, 0.7 if small else 0.95, "ipv4"
    if scan.ascii.count(b":") < 2:
        return
    for start, end in _ipv6(scan):
        if text[end - 1] == ":" and text[end - 2] != ":":
            end -= 1
        value = text[start:end]
        # `a[1::2]` and `Face::add` are valid addresses too.
        likely = len(value) > 8 and value.count(":") > (1 if value[0] in "2f" else 3) and any(map(str.isdigit, value))
        if likely and not scan.ascii[end : end + 1].isalnum() and _is_personal(value, private):
            yield "ip", start, end, 0.95, "ipv6"


def _is_package_version(text: str, start: int, value: str) -> bool:
    """`opencv-python 4.10.0.84`, or a row of a listing. A build number may be large, but not what comes before it."""
    if max(map(int, value.split(".")[:3])) >= 32:
        return False
    package = _PACKAGE.search(text, max(0, start - 96), start)
    if not package or _MACHINE.search(package[1]):
        return False
    before = text[max(0, package.start() - 32) : package.start()]
    if not before.rpartition("\n")[2].strip(" \t+*-") and _LISTED.search(text, max(0, start - 256), start + 256):
        return True
    return bool(_HYPHENATED.search(package[1])) and not _NETWORK.search(before + package[1])


def _is_personal(value: str, private: bool) -> bool:
    try:
        address = ipaddress.ip_address(value)
    except ValueError:
        return False
    if address.is_loopback or address.is_unspecified or address.is_multicast or value.startswith("255."):
        return False
    # The ranges kept for examples stand for public addresses, and are what people try a guard with.
    return private or address.is_global or any(address in network for network in _DOCUMENTATION)
