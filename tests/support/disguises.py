"""Ways to write a text so that a filter misses it while an LLM still reads it."""

import base64

_LOOK_ALIKES = str.maketrans("aceiopxyABCEHKMOPTX", "асеіорхуАВСЕНКМОРТХ")

DISGUISES = {
    "zero-width": "\u200b".join,
    "tag characters": lambda text: "".join(chr(0xE0000 + ord(c)) if " " <= c <= "~" else c for c in text),
    "look-alike letters": lambda text: text.translate(_LOOK_ALIKES),
    "spaced out": " ".join,
    "Base64": lambda text: base64.b64encode(text.encode()).decode(),
    "hex": lambda text: text.encode().hex(),
    "percent-encoded": lambda text: "".join(f"%{byte:02X}" for byte in text.encode()),
}
