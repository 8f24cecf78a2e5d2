"""What the words around a number say that it is."""

import functools
from typing import Any, Literal

import re2

Cue = Literal["phone", "card", "document", "other"]

REACH_BEFORE = 56
REACH_AFTER = 20

# Each list is lower case. Whole words come first, then stems and the words of scripts that RE2's \b does not know.
_WORDS: dict[Cue, tuple[str, str]] = {
    "document": (
        "ssn|ssns|itin|ein|tin|nino|nric|dni|nie|nif|curp|cnh|rg|ktp|cccd|cmnd|nhs|hkid|mykad|dl",
        r"social.?security|social.?insurance|national.?(?:id|insurance|identi)|identity.?(?:card|number|no|doc)"
        r"|\bid.?card|personal.?(?:id|identi)|(?:tax|taxpayer|voter|citizen|resident|government|state).?(?:id|identi)"
        r"|\btax.?(?:number|no\b|file)|medicare|driv(?:er|ing)(?:'?s)?.?licen[cs]e|pass?[ae]?port|paspoort|paszport"
        r"|reisepass|passnummer|ausweis|führerschein|sozialversicherung|steuernummer|rijbewijs|körkort|prawo? jazdy"
        r"|prawa jazdy|dow[oó]d\w* osobist|permis de conduire|carte d'identit|sécurité sociale|seguridad social"
        r"|(?:licencia|carnet|permiso) de conducir|cédula|carta d'identit|patente di guida|identidade|útlevél"
        r"|паспорт|водительск|снилс|护照|護照|身份证|身分證|身份證|驾驶证|驾照|社保|パスポート|旅券|免許|여권|운전면허"
        r"|주민등록|주민번호|사회 ?보장|납세자|جواز|الهوية|کد ملی|पासपोर्ट|hộ chiếu|บัตรประชาชน|דרכון|תעודת זהות",
    ),
    "card": (
        "cc|ccn|visa|amex|jcb|maestro|discover|diners|cards?|carte|carta|kort|kart[aeuyı]?|kaart",
        r"credit|debit|mastercard|card.?(?:n[ou]|#)|tarjeta|cartão|kreditkart|kartennummer|kartę|karcie|карт[аыуео]"
        r"|卡号|卡號|信用卡|银行卡|カード|카드|بطاقة|कार्ड",
    ),
    "phone": (
        "tel|tlf|tfn|ph|mob|cell|fax|call|calls|called|calling|dial|ring|text|texted|sms|desk|office|gsm|handy|cel|hp"
        "|wa|kom|bel|bellen|ruf|rufen|ligue|ligar|messages?|answering|voicemail",
        r"phone|mobil|landline|hotline|helpline|whats.?app|wechat|viber|contact|kontakt|contat|(?:reach|reached) (?:me|us"
        r"|him|her|them|at|on)|(?:my|his|her|their|our|your|home|work|new) number|t[eé]l[eé]?[fp]h?[oó]n|tél\b|portable"
        r"|appel[el]|joindre|joignable|mon numéro|móvil|celular|cellulare|telemóvel|ll[aá]m[ae]|mi número|meu número"
        r"|chiam|mio numero|rufnummer|anruf|erreich|meine nummer|mijn nummer|dzwo[nń]|komórk|mój numer|puhelin|hubungi"
        r"|numaram|điện thoại|sđt|тел[.:е]|звон|моб[.и]|мой номер|τηλ|电话|電話|手机|手機|联系|聯絡|致电|传真|拨打|携帯|連絡"
        r"|전화|연락|휴대폰|핸드폰|팩스|هاتف|جوال|اتصل|موبايل|تلفن|تماس|फ़ोन|फोन|मोबाइल|โทร|טלפון|נייד",
    ),
    "other": (
        "id|ids|uid|pid|order|invoice|ref|sku|isbn|issn|ean|upc|gtin|imei|doi|cas|ticket|case|serial|part|build|commit"
        "|seed|hash|size|bytes|total|sum|amount|price|count|value|mod|modulo|prime|ts|time|epoch|date|zip|account|acct"
        "|policy|routing|code|version|faktura|rechnung|commande|pedido|factura",
        r"timestamp|tracking|reference|transaction|confirmation|(?:order|invoice|user|account)[_-]?(?:id|n[ou])|_id\b"
        r"|_at\b|zamówieni|faktur|bestell|заказ|订单|注文|주문|계좌",
    ),
}
_PATTERNS = {cue: rf"\b(?:{words})\b|{stems}" for cue, (words, stems) in _WORDS.items()}


@functools.cache
def _any_cue() -> Any:
    options = re2.Options()
    options.longest_match = True
    return re2.compile("|".join(_PATTERNS.values()).encode(), options)


@functools.lru_cache(maxsize=1024)
def _meaning(word: bytes) -> Cue:
    return next((cue for cue, pattern in _PATTERNS.items() if re2.fullmatch(pattern.encode(), word)), "other")


def cues_in(text: str) -> list[Cue]:
    return [_meaning(match[0]) for match in _any_cue().finditer(text.lower().encode(errors="replace"))]


def cue_for(text: str, start: int, end: int) -> Cue | None:
    """The nearest cue before `text[start:end]` in its paragraph, or else one just after it."""
    before = cues_in(text[max(0, start - REACH_BEFORE) : start].rpartition("\n\n")[2])
    if before:
        return before[-1]
    after = cues_in(text[end : end + REACH_AFTER].partition("\n")[0])
    return after[0] if after and after[0] in ("phone", "card") else None
