"""How often `language_of` and `is_english` agree with the `lang` of labelled rows, and what they cost.

python -m benchmarks.language FOLDER
"""

import argparse
import random
import time
from collections import defaultdict
from pathlib import Path

from guard_proxy.rows import Row, read_rows
from guard_proxy.text.language import LANGUAGES, is_english, language_of

SHORT = 60


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=2000, help="the most rows to draw of each kind")
    args = parser.parse_args()

    kinds: dict[str, list[Row]] = defaultdict(list)
    for row in read_rows(args.folder):
        if row.role == "user" and row.lang in LANGUAGES:
            kinds[
                f"{'English' if row.lang == 'en' else 'other'}, {'short' if len(row.text) <= SHORT else 'longer'}"
            ].append(row)
    started = time.process_time()
    language_of("The first call loads the identifier.")
    print(f"Loading: {time.process_time() - started:.2f} s of CPU. Short is up to {SHORT} characters.")
    for kind, every in sorted(kinds.items()):
        rows = random.Random(0).sample(every, min(args.rows, len(every)))
        started = time.process_time()
        named = sum(language_of(row.text) == row.lang for row in rows) / len(rows)
        microseconds = (time.process_time() - started) / len(rows) * 1e6
        told = sum(is_english(row.text) == (row.lang == "en") for row in rows) / len(rows)
        print(
            f"{kind}: {len(rows):,} rows in {len({row.lang for row in rows})} languages; "
            f"language_of {named:.3f} at {microseconds:.0f} µs; is_english {told:.3f}"
        )


if __name__ == "__main__":
    main()
