"""Made-up values. Secrets are put together here, so that no scanner takes the file for a leak."""

from guard_proxy.entities.config import EntitiesConfig
from guard_proxy.entities.finders import Finders
from guard_proxy.entities.vault import Vault

NOISE = "q7Zk2Lm9Xw4Rt8Vb1Nc6Hy3Pd5Gf0Js" * 4
API_KEY = "sk-" + "proj-" + NOISE[:40]
JWT = "ey" + "JhbGciOiJIUzI1NiJ9." + "ey" + "JzdWIiOiIxMjM0In0." + NOISE[:43]
_BEGIN, _END = (f"-----{word} RSA PRIVATE" + " KEY-----" for word in ("BEGIN", "END"))
PRIVATE_KEY = "\n".join([_BEGIN, NOISE[:64], NOISE[3:67], "q7Zk2L==", _END])
PASSWORD = "hun" + "ter2!x"

FINDERS = Finders(EntitiesConfig())


def found(text, finders=FINDERS):
    return [(finding.kind, text[finding.start : finding.end]) for finding in finders.find(text)]


def redacted(text, vault=None, finders=FINDERS):
    vault = Vault(b"test key") if vault is None else vault
    pieces, done = [], 0
    for finding in finders.find(text):
        pieces += [text[done : finding.start], vault.hide(text, finding)]
        done = finding.end
    return "".join([*pieces, text[done:]]), vault


def cuttings(text):
    """Whole, a character at a time, and cut in two at every place."""
    return [[text], list(text), *([text[:cut], text[cut:]] for cut in range(1, len(text)))]
