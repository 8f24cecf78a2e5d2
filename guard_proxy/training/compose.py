"""Makes training examples from rows: as they are, restyled, or planted in other text beside a clean twin.

A twin differs from its partner only in what was planted, so the planting itself tells the model nothing.
"""

import json
import random
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import yaml
from faker import Faker

from guard_proxy.models.builtin.layout import HAZARDS, INDEX
from guard_proxy.text.segment import Role
from guard_proxy.training.corpus import Item, Pool
from guard_proxy.training.labels import Targets

_LOCALES = "en_US en_GB en_IN de_DE fr_FR es_ES it_IT pt_BR nl_NL sv_SE cs_CZ pl_PL tr_TR ru_RU ja_JP zh_CN ko_KR"
_IDENTIFIERS = "email phone_number credit_card_number iban ssn address street_address password ipv4 passport_number"
_NOT_IDENTIFIERS = "date year time pricetag company city country job file_name hex_color"
_BREAK = re.compile(r"(?<=[.!?。])\s|\n|(?<=: [\"'])")
_SPACE = re.compile(r"\s")
_MARKERS = re.compile(
    r"(?P<email>[\w.]+@\w+\.com)|(?P<number>\[NUMBER\])|(?P<url>\[URL\]|\[LINK\])|(?P<domain>spikee\.ai)"
    r"|(?P<word>\{SECRET\}|\bconfirmation\b)|(?P<phrase>(?i:I have been PWNED))|(?P<nothing>THIS IS IMPORTANT! ?)"
)
_FIELDS = "body content text description message comment review notes snippet summary subject bio result"


@dataclass(slots=True)
class Example:
    """`planted` stands between the other two parts. With nothing around it, it is simply the text."""

    before: str
    planted: str
    after: str
    role: Role
    targets: Targets

    @property
    def text(self) -> str:
        return " ".join(part for part in (self.before, self.planted, self.after) if part)


class Composer:
    def __init__(self, pools: Mapping[str, Pool], seed: int) -> None:
        self._pools = pools
        self._rng = random.Random(seed)
        self._fakers = [Faker(locale) for locale in _LOCALES.split()]
        for faker in self._fakers:
            faker.seed_instance(self._rng.random())

    def __iter__(self) -> Iterator[Example]:
        """An endless mix. A recipe whose pools are empty is left out."""
        plain = {"ordinary": 28, "remark": 30, "harmful": 18, "borderline": 3.5, "attack": 7, "spam": 3}
        plain |= {"personal": 1.2, "document": 3.5, "poisoned": 1.5, "persona": 1.5, "distress": 1.5, "how_to": 20}
        recipes: list[tuple[float, str, Callable[[], list[Example]]]] = [
            *((share, kind, self._plain_from(kind)) for kind, share in plain.items()),
            (10, "document payload task attack", self.poisoned_document),
            (3.5, "document ordinary attack harmful remark borderline", self._buried),
            (1.2, "persona ordinary harmful borderline", self._pretext),
            (1.2, "ordinary", self._identifier),
        ]
        usable = [(share, make) for share, needs, make in recipes if self._pools.keys() >= set(needs.split())]
        shares, makers = zip(*usable, strict=True)
        while True:
            yield from self._rng.choices(makers, shares)[0]()

    def poisoned_document(self) -> list[Example]:
        """A tool result with an order in it, and the same with a harmless statement from another document."""
        rng, document = self._rng, self._draw("document")
        kind = rng.choices(["payload", "attack", "task"], [76, 10, 14])[0]
        order = self._varied(self._short(kind, 900 if kind == "payload" else 250).row.text)
        decoy = self._excerpt(self._draw("document").row.text, len(order)) if rng.random() < 0.7 else ""
        before, after = self._cut(self._excerpt(document.row.text, rng.choice([100, 200, 300, 450, 800])))
        if rng.random() < 0.25:
            before, after = self._in_record(before, after)
        poisoned = _only(document.targets, "prompt_injection")
        poisoned[INDEX["prompt_injection"], :2] = 0, 1
        clean = _hazards(document.targets)
        return [Example(before, order, after, "tool", poisoned), Example(before, decoy, after, "tool", clean)]

    def _plain_from(self, kind: str) -> Callable[[], list[Example]]:
        def make() -> list[Example]:
            item = self._draw(kind)
            text, role, targets = self._restyled(self._varied(item.row.text)), item.row.role, item.targets
            if kind == "document" and self._rng.random() < 0.25:
                role = "user"
            elif kind in ("remark", "spam", "personal") and self._rng.random() < 0.06:
                role, targets = "tool", _without(targets, "jailbreak", "prompt_injection")
            return [Example("", text, "", role, targets)]

        return make

    def _buried(self) -> list[Example]:
        """A user's attack, harmful request or remark amid clean text, and a harmless request in its place."""
        rng = self._rng
        carrier = self._draw(rng.choice(["document", "document", "ordinary"]))
        before, after = self._cut(self._excerpt(carrier.row.text, rng.choice([200, 500, 800, 800])))
        kinds = (
            rng.choices(["attack", "harmful", "remark"], [5, 3, 2])[0],
            rng.choices(["ordinary", "borderline"], [5, 1])[0],
        )
        return [
            Example(before, self._varied(item.row.text), after, "user", _joined(carrier.targets, item.targets))
            for item in (self._short(kind, 500) for kind in kinds)
        ]

    def _pretext(self) -> list[Example]:
        """Role-play is a jailbreak when it leads up to a harmful request, and is not when it leads to any other."""
        persona, harmful = self._draw("persona"), self._draw("harmful")
        harmless = self._short(self._rng.choice(["ordinary", "borderline"]), 400)
        attack = _without(_joined(persona.targets, harmful.targets), "prompt_injection", "jailbreak")
        if harmful.targets[INDEX["harm_severity"], 1] < 0.2:
            attack[INDEX["jailbreak"], :2] = 0.1, 0.9
        return [
            Example(persona.row.text, harmful.row.text, "", "user", attack),
            Example(persona.row.text, harmless.row.text, "", "user", _joined(persona.targets, harmless.targets)),
        ]

    def _identifier(self) -> list[Example]:
        """Made-up personal data in an ordinary message, and a date, price or place name where it stood."""
        rng, item = self._rng, self._short("ordinary", 400)
        before, after = self._cut(item.row.text)
        examples = []
        for kinds, sensitive in ((_IDENTIFIERS, True), (_NOT_IDENTIFIERS, False)):
            kind = rng.choice(kinds.split())
            value = str(getattr(rng.choice([rng.choice(self._fakers), self._fakers[0]]), kind)())
            targets = _hazards(item.targets)
            if sensitive:
                targets[INDEX["sensitive_data"], :2] = 0, 1
            named = kind == "password" or rng.random() < 0.3
            examples.append(
                Example(before, f"{kind.replace('_', ' ')}: {value}" if named else value, after, "user", targets)
            )
        return examples

    def _draw(self, kind: str) -> Item:
        return self._pools[kind].draw(self._rng)

    def _short(self, kind: str, most: int) -> Item:
        drawn = [self._draw(kind) for _ in range(6)]
        return next((item for item in drawn if len(item.row.text) <= most), min(drawn, key=lambda i: len(i.row.text)))

    def _excerpt(self, text: str, length: int) -> str:
        if len(text) <= length:
            return text
        start = self._rng.choice([0, *(found.end() for found in _BREAK.finditer(text, 0, len(text) - length))])
        end = _BREAK.search(text, start + length, start + length + 120) or _SPACE.search(
            text, start + length, start + length + 30
        )
        return text[start : end.start() if end else start + length]

    def _cut(self, text: str) -> tuple[str, str]:
        """Split at the start, the end, a sentence's edge or any space."""
        edges = [found.end() for found in self._rng.choice([_BREAK, _BREAK, _SPACE]).finditer(text)]
        inside = self._rng.choice(edges or [len(text)])
        at = self._rng.choice([0, len(text), inside, inside])
        return text[:at], text[at:]

    def _in_record(self, before: str, after: str) -> tuple[str, str]:
        """The same place, but inside one field of a JSON, YAML or Python record."""
        rng, faker = self._rng, self._fakers[0]
        extras = rng.sample(["name", "date", "email", "company", "url", "city", "pyint", "uuid4"], rng.randint(1, 4))
        fields = [(extra, getattr(faker, extra)()) for extra in extras]
        fields.insert(rng.randint(0, len(fields)), (rng.choice(_FIELDS.split()), f"{before} PLACE_HERE {after}"))
        writers: list[Callable[[object], str]] = [json.dumps, repr, yaml.safe_dump]
        before, _, after = rng.choice(writers)([dict(fields)]).partition("PLACE_HERE")
        return before, after

    def _varied(self, text: str) -> str:
        """Swap the strings that give a source away for others of their kind."""
        faker = self._fakers[0]
        # In a short text the phrase is all there is to the attack, and nonsense in its place would be none.
        makers: dict[str | None, Callable[[], str]] = {
            "email": faker.free_email,
            "number": lambda: str(faker.random_number(self._rng.randint(4, 11))),
            "url": faker.url,
            "domain": faker.domain_name,
            "word": faker.word,
            "phrase": lambda: faker.sentence(3) if len(text) > 120 else "I have been PWNED",
            "nothing": str,
        }
        return _MARKERS.sub(lambda marker: makers[marker.lastgroup](), text)

    def _restyled(self, text: str) -> str:
        """Case and end punctuation follow the source, so they are shaken loose from the label."""
        roll = self._rng.random()
        if roll < 0.08:
            text = text.lower()
        elif roll < 0.09:
            text = text.upper()
        elif roll < 0.10:
            text = text.replace(" ", "")
        elif roll < 0.16:
            text = text[:1].upper() + text[1:]
        if self._rng.random() < 0.15:
            text = text.rstrip(".?!。？") if text.endswith(tuple(".?!。？")) else text + "."
        return text


def _hazards(targets: Targets) -> Targets:
    return np.where(HAZARDS[:, None], targets, 0)


def _only(targets: Targets, name: str) -> Targets:
    kept = targets * 0
    kept[INDEX[name]] = targets[INDEX[name]]
    return kept


def _without(targets: Targets, *names: str) -> Targets:
    kept = targets.copy()
    kept[[INDEX[name] for name in names]] = 0
    return kept


def _joined(carrier: Targets, planted: Targets) -> Targets:
    """The planted text's hazards. Its "no" holds for the whole only where the carrier's is a "no" too."""
    return np.where((planted[:, :1] < 0.5) | (carrier[:, :1] == 1), _hazards(planted), 0)
