"""The numbers that states give to people, recognised by their shape and checksum."""

import functools
import importlib
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from guard_proxy.entities.cues import cue_for
from guard_proxy.entities.scan import Hit, Scan, spotter


class Scheme(NamedTuple):
    name: str
    """The module of `stdnum` that checks it, unless `_OWN_CHECKS` has one."""
    telling: str = ""
    """The way of writing it that is evidence enough, with its checksum."""
    length: int = 0
    words: tuple[str, ...] = ()
    """In a text that holds one of these, any `length` digits that pass the check count. A lettered one needs them."""


_DAY, _MONTH = r"[0-3]\d", r"[01]\d"
NUMERIC = (
    Scheme("us.ssn", r"\d{3}-\d\d-\d{4}"),
    Scheme("us.itin", r"9\d\d-\d\d-\d{4}"),
    Scheme("ar.cuit", r"2[0347]-\d{8}-\d", 11, ("cuit", "cuil")),
    Scheme("at.vnr", "", 10, ("svnr", "versicherungsnummer")),
    Scheme("au.tfn", "", 9, ("tfn",)),
    Scheme("be.nn", r"\d\d\.\d\d\.\d\d-\d{3}\.\d\d", 11, ("rijksregister", "registre national", "niss")),
    Scheme("bg.egn", "", 10, ("егн",)),
    Scheme("br.cpf", r"\d{3}\.\d{3}\.\d{3}-\d\d", 11, ("cpf",)),
    Scheme("ca.sin", "", 9, ("sin:", "sin is", "sin number", "assurance sociale")),
    Scheme("ch.ssn", r"756\.\d{4}\.\d{4}\.\d\d", 13, ("ahv", "avs")),
    Scheme("cl.rut", r"\d\d?\.\d{3}\.\d{3}-\d", 9, ("rut ", "rut:")),
    Scheme("cn.ric", rf"[1-8]\d{{5}}(?:19|20)\d\d{_MONTH}{_DAY}\d{{4}}"),
    Scheme("cz.rc", rf"\d\d[0156]\d{_DAY}/\d{{4}}", 10, ("rodné", "rodneho", "rodného")),
    Scheme("de.idnr", "", 11, ("steuer", "idnr", "identifikationsnummer")),
    Scheme("dk.cpr", "", 10, ("cpr",)),
    Scheme("ec.ci", "", 10, ("cedula",)),
    Scheme("ee.ik", "", 11, ("isikukood",)),
    Scheme("fr.nir", r"[12] \d\d \d\d \d\d \d{3} \d{3} \d\d", 15, ("sécu", "insee", "nir ")),
    Scheme("gr.amka", "", 11, ("amka", "αμκα")),
    Scheme("hr.oib", "", 11, ("oib",)),
    Scheme("id.nik", "", 16, ("nik ", "nik:")),
    Scheme("il.idnr", "", 9, ("ת.ז", 'ת"ז', "teudat")),
    Scheme("in_.aadhaar", r"[2-9]\d{3} \d{4} \d{4}", 12, ("aadhaar", "aadhar", "आधार")),
    Scheme("is_.kennitala", "", 10, ("kennitala",)),
    Scheme("jp.in_", "", 12, ("マイナンバー", "個人番号")),
    Scheme("kr.rrn", rf"\d\d{_MONTH}{_DAY}-[1-8]\d{{6}}"),
    Scheme("lt.asmens", "", 11, ("asmens kod",)),
    Scheme("my.nric", rf"\d\d{_MONTH}{_DAY}-\d\d-\d{{4}}"),
    Scheme("nl.bsn", "", 9, ("bsn", "burgerservice")),
    Scheme("no.fodselsnummer", "", 11, ("fødselsn", "personnummer")),
    Scheme("nz.ird", "", 9, ("ird number", "ird:")),
    Scheme("pk.cnic", r"[1-7]\d{4}-\d{7}-\d", 13, ("cnic",)),
    Scheme("pl.pesel", "", 11, ("pesel",)),
    Scheme("pl.nip", "", 10, ("nip ", "nip:", "nip,", "nip;", 'nip"')),
    Scheme("pl.regon", "", 9, ("regon",)),
    Scheme("pl.regon", "", 14, ("regon",)),
    Scheme("pt.nif", "", 9, ("contribuinte",)),
    Scheme("ro.cnp", "", 13, ("cnp",)),
    Scheme("ru.inn", "", 12, ("инн",)),
    Scheme("se.personnummer", rf"(?:19|20)?\d\d{_MONTH}{_DAY}-\d{{4}}", 10, ("personnummer", "personnr")),
    Scheme("se.personnummer", "", 12, ("personnummer", "personnr")),
    Scheme("si.emso", "", 13, ("emšo", "jmbg")),
    Scheme("th.pin", r"\d-\d{4}-\d{5}-\d\d-\d", 13, ("ประชาชน",)),
    Scheme("tr.tckimlik", "", 11, ("kimlik", "tckn")),
    Scheme("ua.rntrc", "", 10, ("рнокпп", "іпн")),
    Scheme("za.idnr", "", 13, ("id number", "id no", "south africa")),
)
LETTERED = (
    Scheme("cl.rut", r"\d\d?\.\d{3}\.\d{3}-[Kk]"),
    Scheme("cn.ric", r"\d{17}[Xx]"),
    Scheme("es.dni", r"\d{8}-?[A-Z]"),
    Scheme("es.nie", r"[XYZ]-?\d{7}-?[A-Z]"),
    Scheme("fi.hetu", r"\d{6}[-A]\d{3}[0-9A-Y]"),
    Scheme("gb.nino", r"[A-CEGHJ-PR-TW-Z][A-CEGHJ-NPR-TW-Z] ?\d\d ?\d\d ?\d\d ?[A-D]"),
    Scheme("ie.pps", r"\d{7}[A-W][AHWTX]?"),
    Scheme("in_.pan", r"[A-Z]{3}P[A-Z]\d{4}[A-Z]"),
    Scheme("it.codicefiscale", r"[A-Z]{6}\d\d[A-EHLMPRST]\d\d[A-Z]\d{3}[A-Z]"),
    Scheme("mx.curp", r"[A-Z]{4}\d{6}[HM][A-Z]{5}[0-9A-Z]\d"),
    Scheme("pl.dowod", r"[A-Z]{3} ?\d{6}", words=("dow", "tożsamo", "seri")),
    Scheme("sg.nric", r"[STFG]\d{7}[A-Z]"),
    Scheme("tw.id", r"[A-Z][12]\d{8}"),
)


def _weighted(values: list[int], weights: tuple[int, ...]) -> int:
    return sum(value * weight for value, weight in zip(values, weights, strict=True))


def _polish_identity_card(number: str) -> bool:
    return _weighted([int(sign, 36) for sign in number.replace(" ", "")], (7, 3, 1, 9, 7, 3, 1, 7, 3)) % 10 == 0


def _singapore_nric(number: str) -> bool:
    total = _weighted(list(map(int, number[1:8])), (2, 7, 6, 5, 4, 3, 2)) + 4 * (number[0] in "TG")
    return number[8] == ("JZIHGFEDCBA" if number[0] in "ST" else "XWUTRQPNMLK")[total % 11]


def _taiwan_id(number: str) -> bool:
    area = divmod("ABCDEFGHJKLMNPQRSTUVXYWZIO".index(number[0]) + 10, 10)
    return _weighted([*area, *map(int, number[1:])], (1, 9, 8, 7, 6, 5, 4, 3, 2, 1, 1)) % 10 == 0


_OWN_CHECKS: dict[str, Callable[[str], bool]] = {
    "gb.nino": lambda number: number[:2] not in ("BG", "GB", "KN", "NK", "NT", "TN", "ZZ"),
    # Korean numbers issued since October 2020 have no check digit.
    "kr.rrn": lambda number: 1 <= int(number[2:4]) <= 12 and 1 <= int(number[4:6]) <= 31,
    "pl.dowod": _polish_identity_card,
    "sg.nric": _singapore_nric,
    "tw.id": _taiwan_id,
    # The library also refuses the numbers printed in advertisements, which people try a guard with.
    "us.ssn": lambda number: not re.match(r"000|666|9|...-00|.*0000$", number),
}

NUMERIC_SHAPE = "|".join(scheme.telling for scheme in NUMERIC if scheme.telling)
_lettered = spotter(rf"\b(?:{'|'.join(scheme.telling for scheme in LETTERED)})\b")
# Passports and driving licences have hundreds of shapes and few checksums, so the word before them decides.
_documents = spotter(r"\b(?:[A-Z]{1,6}[ -]?\d|\d+[A-Z])(?:[A-Z-]*\d){3}[A-Z0-9-]*\b|\b\d{3,6}/\d\d/\d{4}\b")


@functools.cache
def _check(name: str) -> Callable[[str], bool]:
    return _OWN_CHECKS.get(name) or importlib.import_module(f"stdnum.{name}").is_valid


@functools.cache
def _of_length(length: int) -> tuple[Scheme, ...]:
    return tuple(scheme for scheme in NUMERIC if scheme.length == length)


def scheme_by_shape(written: str, schemes: Iterable[Scheme] = NUMERIC) -> str | None:
    fitting = (scheme.name for scheme in schemes if scheme.telling and re.fullmatch(scheme.telling, written))
    return next((name for name in fitting if _check(name)(written)), None)


def scheme_by_mention(scan: Scan, digits: str) -> str | None:
    named = (scheme.name for scheme in _of_length(len(digits)) if scan.mentions(scheme.words))
    return next((name for name in named if _check(name)(digits)), None)


def lettered_ids(scan: Scan) -> Iterator[Hit]:
    text = scan.text
    for start, end in _lettered(scan):
        schemes = (scheme for scheme in LETTERED if not scheme.words or scan.mentions(scheme.words))
        name = scheme_by_shape(text[start:end], schemes)
        if name and text[start - 1 : start] != "-" and cue_for(scan, start, end) != "other":
            yield "national_id", start, end, 0.9, name
    for start, end in _documents(scan):
        if 6 <= end - start <= 20 and cue_for(scan, start, end) == "document":
            label, _, number = text[start:end].partition(" ")
            # In "SSN 123-45-6789" the letters are a label, while in "AB 123456" they are the series.
            start += len(label) + 1 if number and len(label) > 2 else 0
            yield "national_id", start, end, 0.8, "document"
