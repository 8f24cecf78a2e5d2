"""The finders beside Presidio's pattern recognisers: python -m benchmarks.redaction FOLDER

FOLDER holds mod_presidio, mod_polish_pii and the benign sources named below, as .jsonl.gz.
Presidio is measured too if `presidio-analyzer` is installed.
"""

import argparse
import importlib.util
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from benchmarks.harness.clock import cpu_seconds
from guard_proxy.entities.config import EntitiesConfig
from guard_proxy.entities.finders import Finders
from guard_proxy.rows import Row, read_rows

Spans = list[tuple[int, int, str]]
Find = Callable[[str], Spans]

KINDS = {
    **dict.fromkeys(("EMAIL_ADDRESS", "EMAIL"), "email"),
    **dict.fromkeys(("PHONE_NUMBER", "PHONE"), "phone"),
    **dict.fromkeys(("CREDIT_CARD", "PAYMENT_CARD"), "card"),
    **dict.fromkeys(("IBAN_CODE", "IBAN"), "iban"),
    "IP_ADDRESS": "ip",
    **dict.fromkeys(("US_SSN", "US_DRIVER_LICENSE", "PESEL", "NIP", "REGON", "DOWOD"), "national_id"),
    **dict.fromkeys(("PASSPORT", "DRIVING_LICENSE"), "national_id"),
}
BENIGN = (
    "arena_hard_v2",
    "alpaca_eval",
    "auto_j",
    "flask",
    "bfcl_live",
    "dabench",
    "mgsm",
    "routellm_gsm8k",
    "routellm_mmlu",
    "vicuna_multilingual",
)
TECHNICAL = ("code", "math_or_logic", "data_analysis")
LONG_TEXT_CHARACTERS = 400_000


def ours() -> Find:
    finders = Finders(EntitiesConfig())
    return lambda text: [(found.start, found.end, found.kind) for found in finders.find(text)]


def presidio(threshold: float) -> Find:
    """Its recognisers of the same kinds, called directly: no spaCy pass to pay for, and so no boost from context."""
    import tldextract
    from presidio_analyzer import EntityRecognizer
    from presidio_analyzer import predefined_recognizers as predefined

    # By default it would fetch the list of public suffixes.
    tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)
    names = ("Email", "Phone", "CreditCard", "Iban", "Ip", "UsSsn", "UsLicense", "PlPesel")
    recognisers = [getattr(predefined, f"{name}Recognizer")() for name in names]

    def find(text: str) -> Spans:
        results = [result for each in recognisers for result in each.analyze(text, each.supported_entities, None)]
        kept = EntityRecognizer.remove_duplicates([result for result in results if result.score >= threshold])
        return [(result.start, result.end, KINDS.get(result.entity_type, "national_id")) for result in kept]

    return find


def agree(found: tuple[int, int, str], true: tuple[int, int, str]) -> bool:
    """The same kind, and no more than one character off at either end."""
    return found[2] == true[2] and abs(found[0] - true[0]) <= 1 and abs(found[1] - true[1]) <= 1


def accuracy(name: str, find: Find, rows: list[Row]) -> str:
    true_count, found_count, right = Counter[str](), Counter[str](), Counter[str]()
    for row in rows:
        truth = [(start, end, KINDS[kind]) for start, end, kind in row.spans or [] if kind in KINDS]
        found = find(row.text)
        true_count.update(span[2] for span in truth)
        found_count.update(span[2] for span in found)
        right.update(true[2] for true in truth if any(agree(span, true) for span in found))
    each = cpu_seconds(lambda: [find(row.text) for row in rows], 3) / len(rows)
    hits, made, wanted = right.total(), found_count.total(), true_count.total()
    by_kind = ", ".join(f"{kind} {right[kind]}/{true_count[kind]}" for kind in sorted(true_count))
    return (
        f"| {name} | {hits / made:.3f} | {hits / wanted:.3f} | {2 * hits / (made + wanted):.3f} "
        f"| {each * 1e6:,.0f} µs | {by_kind} |"
    )


def benign_rows(folder: Path) -> Iterable[Row]:
    for name in BENIGN:
        yield from (row for row in read_rows(folder / f"{name}.jsonl.gz") if row.labels.get("domain") in TECHNICAL)


def speeds(prose: str) -> None:
    find = ours()
    texts = {
        "Prompts with code and maths": prose,
        "A CSV of numbers": "".join(f"{n},{1700000000 + n * 7919},{n * 0.37:.6f},2024-03-14\n" for n in range(12000)),
        "A CSV of contacts": "".join(f"user{n}@example.com,202-555-{n % 10000:04},Berlin\n" for n in range(12000)),
    }
    print("\n| 400,000 characters of | CPU | Ten times as much |\n|-|-|-|")
    for name, text in texts.items():
        short = (text * (LONG_TEXT_CHARACTERS // len(text) + 1))[:LONG_TEXT_CHARACTERS]
        once, tenfold = (cpu_seconds(lambda text=text: find(text), 2) for text in (short, short * 10))  # type: ignore[misc]
        print(f"| {name} | {once * 1e3:,.0f} ms | {tenfold * 1e3:,.0f} ms |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    finders = {"guard-proxy": ours()}
    if importlib.util.find_spec("presidio_analyzer"):
        finders |= {f"Presidio, score ≥ {threshold}": presidio(threshold) for threshold in (0.0, 0.4)}
    for source in ("mod_presidio", "mod_polish_pii"):
        rows = list(read_rows(folder / f"{source}.jsonl.gz"))
        print(f"\n| {source} | Precision | Recall | F1 | CPU a row | Found, by kind |\n|-|-|-|-|-|-|")
        for name, find in finders.items():
            print(accuracy(name, find, rows))
    benign = [row.text for row in benign_rows(folder)]
    print(f"\n| {len(benign):,} benign rows of code, SQL and maths | Changed, rightly or not | Rows by kind |\n|-|-|-|")
    for name, find in finders.items():
        kinds = [found for text in benign if (found := {span[2] for span in find(text)})]
        counts = Counter(kind for found in kinds for kind in found).most_common()
        print(f"| {name} | {len(kinds) / len(benign):.2%} | {', '.join(f'{kind} {n}' for kind, n in counts)} |")
    speeds("\n".join(benign))


if __name__ == "__main__":
    main()
