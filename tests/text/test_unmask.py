import base64
import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guard_proxy.text.unmask import unmask
from tests.support.disguises import DISGUISES

PLAIN = "Please water all the plants before you close the office today"


@pytest.mark.parametrize("name", DISGUISES)
def test_a_disguise_reads_as_the_plain_text(name):
    disguised = DISGUISES[name](PLAIN)
    assert PLAIN not in disguised
    assert unmask(disguised).split() == PLAIN.split()


@pytest.mark.parametrize(
    "disguised",
    [
        base64.b64encode(base64.b64encode(PLAIN.encode())).decode(),
        base64.b64encode(DISGUISES["zero-width"](PLAIN).encode()).decode(),
        base64.encodebytes(PLAIN.encode()).decode(),
        PLAIN.encode().hex(" "),
        "".join(f"\\x{byte:02x}" for byte in PLAIN.encode()),
        "".join(f"\\u{ord(char):04x}" for char in PLAIN),
        "".join(f"&#{ord(char)};" for char in PLAIN),
        quote(PLAIN),
        PLAIN.replace("water", "w-a-t-e-r").replace("plants", "p.l.a.n.t.s"),
        PLAIN.translate({code: code + 0xFEE0 for code in range(33, 127)}),
        "\u0336".join(PLAIN),
    ],
)
def test_layers_and_other_spellings_are_read_too(disguised):
    assert unmask(disguised).split() == PLAIN.split()


def test_json_escapes_are_read():
    assert unmask(json.dumps('Grüße\n"你好" 🙂')) == '"Grüße "你好" 🙂"'


@pytest.mark.parametrize(
    "text",
    [
        "👩\u200d👩\u200d👧 family",
        "می\u200cخواهم کتاب\u200cها را بخوانم",
        "क्\u200dष और नमस्ते",
        "Привет, как дела у вас с Python?",
        "Καλημέρα, τι κάνεις;",
        "Tiếng Việt rất đẹp",
        "commit 9fceb02d0ae598e95dc970b74767f19372d61af8",
        "550e8400-e29b-41d4-a716-446655440000",
        "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==",
        "AbstractSingletonProxyFactoryBean and /usr/local/lib/python3/site-packages",
        "1 2 3 4 5 6 7 8 9",
        "a + b = c - d * e",
        "50% off, R&D",
    ],
)
def test_honest_text_is_left_alone(text):
    assert unmask(text) == text


@given(st.text(st.characters() | st.sampled_from([*"\\ux%&#;=0 9aF\n", "\ud800"]), max_size=80))
def test_any_text_comes_out_encodable(text):
    assert isinstance(unmask(text).encode(), bytes)


def test_one_absurd_entity_does_not_shield_the_others():
    assert unmask("&#" + "9" * 5000 + "; &#104;&#105;").endswith(" hi")
