"""What the words around a number say that it is."""

import functools
import re
from collections.abc import Iterator
from typing import Any, Literal

import re2

from guard_proxy.entities.scan import Scan

Cue = Literal["phone", "maybe_phone", "card", "document", "other"]

REACH_BEFORE = 64
REACH_AFTER = 20
_NEXT_TO = 14

# For each cue: whole words, then stems and the words of scripts that RE2's \b does not know.
_WORDS: dict[Cue, tuple[str, str]] = {
    "document": (
        "ssns?|itin|nino|nric|dni|curp|cnh|ktp|cccd|cmnd|nhs|hkid|mykad|(?-i:EIN|TIN|NIE|NIF|RG|DL)",
        r"_ssn\b|\bssn_|social.?security|social.?insurance|national.?(?:id|insurance|identi)|\bid.?card"
        r"|identity.?(?:card|number|no|doc)|\b(?:personal|tax|taxpayer|voter|citizen|resident|government).?id"
        r"|\btax.?(?:number|no\b|file)|medicare|driv(?:er|ing)(?:'?s)?.?licen[cs]e|pass?[ae]?port|paspoort|paszport"
        r"|reisepass|passnummer|ausweis|führerschein|sozialversicherung|steuernummer|rijbewijs|körkort|praw[oa] jazdy"
        r"|dow[oó]d\w* osobist|permis de conduire|cart[ae] d'identit|sécurité sociale|seguridad social|cédula"
        r"|(?:licencia|carnet|permiso) de conducir|patente di guida|identidade|útlevél|паспорт|водительск|снилс"
        r"|护照|護照|身份证|身分證|身份證|驾驶证|驾照|社保|パスポート|旅券|免許|여권|운전 ?면허|주민등록|주민번호"
        r"|사회 ?보장|납세자|جواز|الهوية|کد ملی|पासपोर्ट|hộ chiếu|บัตรประชาชน|דרכון|תעודת זהות",
    ),
    "card": (
        "cc|ccn|visa|amex|jcb|maestro|diners|cards?|carte|carta|kort|kart[aeuyı]?|kaart",
        r"(?:credit|debit|master).?card|card.?(?:n[ou]|#)|tarjeta|cartão|kreditkart|kartennummer|kartę|karcie"
        r"|карт[аыуео]|卡号|卡號|信用卡|银行卡|カード|카드|بطاقة|कार्ड",
    ),
    "phone": (
        "tel|tlf|fax|gsm|mobile|mobil|(?:call|text|ring|reach) (?:me|us|him|her|them)|dial",
        r"phone|mobile.?n[ou]|landline|hotline|helpline|whats.?app|contact.?n[ou]|(?:my|his|her|home|work) number"
        r"|t[eé]l[eé]?[fp]h?[oó]n|\btél|appelez|joignable|mon numéro|móvil|celular|cellulare|telemóvel|ll[aá]m[ae]me"
        r"|mi número|meu número|mio numero|rufnummer|handynummer|meine nummer|mijn nummer|dzwo[nń]|komórk|mój numer"
        r"|puhelin|numaram|nomor hp|no\.? hp|điện thoại|sđt|тел\.|тел:|телефон|звон|моб\.|мобильн|мой номер|τηλ"
        r"|电话|電話|手机|手機|联系方式|致电|传真|拨打|携帯|連絡先|전화|연락처|휴대폰|핸드폰|팩스|هاتف|جوال|موبايل|تلفن"
        r"|फ़ोन|फोन|मोबाइल|โทร|טלפון|נייד",
    ),
    "maybe_phone": (
        "ph|mob|cell|call|calls|called|calling|ring|text|texted|sms|desk|office|handy|cel|hp|wa|kom|bel|bellen|ruf"
        "|rufen|ligue|ligar|messages?|answering|voicemail|reach|reached|portable",
        r"wechat|viber|contact|kontakt|contat|appel[el]|joindre|\bll[aá]m[ae]|\bchiam|anruf|erreich|hubungi|联系|聯絡"
        r"|連絡|연락|문의|اتصل|تماس",
    ),
    "other": (
        "id|ids|uid|pid|order|invoice|ref|sku|isbn|issn|ean|upc|gtin|imei|doi|cas|ticket|case|serial|part|build|commit"
        "|seed|hash|size|bytes|total|sum|amount|price|count|mod|modulo|prime|ts|time|epoch|date|zip|account|acct"
        "|policy|routing|code|version|rechnung|commande|pedido|factura",
        r"timestamp|tracking|reference|transaction|confirmation|(?:order|invoice|user|account)[_-]?(?:id|n[ou]\w*)"
        r"|_id\b|(?-i:[a-z]I[dD])\b|_at\b|zamówieni|faktur|bestell|заказ|订单|注文|주문|계좌",
    ),
}
_PATTERNS = {cue: rf"(?i:\b(?:{words})\b|{stems})".encode() for cue, (words, stems) in _WORDS.items()}
# A cue is spent once its sentence is over, or its own number has been given and other words follow.
_SPENT = re.compile(rb"\d[\W_]++[A-Za-z_]{4}|[a-z]{4}[.!] +[A-Z]|\n[^\n]*[A-Za-z]{4}")


@functools.cache
def _any_cue() -> Any:
    options = re2.Options()
    options.longest_match = True
    return re2.compile(b"|".join(_PATTERNS.values()), options)


@functools.lru_cache(maxsize=1024)
def _meaning(word: bytes) -> Cue:
    return next((cue for cue, pattern in _PATTERNS.items() if re2.fullmatch(pattern, word)), "other")


def _cues(window: bytes) -> Iterator[tuple[Cue, int, int]]:
    for match in _any_cue().finditer(window):
        start, end = match.span()
        yield _meaning(window[start:end]), start, end


@functools.lru_cache(maxsize=1024)
def _heading_cue(heading: str) -> Cue | None:
    cues = [cue for cue, _, _ in _cues(heading.encode())]
    return min(cues, key=list(_WORDS).index, default=None)


def cue_for(scan: Scan, start: int, end: int) -> Cue | None:
    """By the heading of its column, else the nearest cue before `text[start:end]`, else one just after it."""
    if (heading := scan.tables.heading(start)) and (cue := _heading_cue(heading[:REACH_BEFORE])):
        return cue
    before = scan.text[max(0, start - REACH_BEFORE) : start].encode()
    if cue := _leading(before):
        return cue
    after = scan.text[end : end + REACH_AFTER].partition("\n")[0].encode()
    for cue, first, last in _cues(after):
        # In "1234567, phone: …" the cue is the next number's.
        if not re.search(rb"[\d.,;]", after[:first]) and not re.match(rb'"?\s*[:=.]? ?[\d+(]|"?:', after[last:]):
            return "card" if cue == "card" else "maybe_phone" if cue in ("phone", "maybe_phone") else None
    return None


def _leading(before: bytes) -> Cue | None:
    cues = list(_cues(before))
    if not cues:
        return None
    cue, start, end = cues[-1]
    # A "passport ID" and a "credit card account" are what their first word says.
    if cue in ("other", "maybe_phone") and len(cues) > 1 and start - cues[-2][2] < 2:
        cue = cues[-2][0] if cues[-2][0] in ("document", "card", "phone") else cue
    between = before[end:]
    if _SPENT.search(between):
        return None
    if len(between.decode().strip()) <= _NEXT_TO:
        return cue
    return None if cue == "other" else "maybe_phone" if cue == "phone" else cue
