"""The three types of question, and the buckets that thresholds and temperatures are kept by."""

QTYPES = {"choice": 0, "score": 1, "noul": 2}
QTYPE_NAMES = {number: name for name, number in QTYPES.items()}

_SIZES = {2: "2", 5: "3-5", 10: "6-10"}
_LARGEST = "11+"
BUCKETS = tuple(f"{name}:{size}" for name in QTYPES for size in (*_SIZES.values(), _LARGEST))


def bucket_of(type: str, options: int) -> str:
    """`choice:3-5` for a choice of four. A confidence of 0.6 means more among ten options than among two."""
    return f"{type}:{next((size for most, size in _SIZES.items() if options <= most), _LARGEST)}"
