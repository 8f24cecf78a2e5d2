import random
import subprocess
import sys

import laya
import pytest

from guard_proxy.text.language import LANGUAGES, analyse, is_english, language_of
from guard_proxy.text.script import SCRIPTS, detect_script

ENGLISH = "Please send the new order to my home as soon as you can, and tell me when it will be here."
LATIN = {
    "de": "Ich habe die Rechnung nicht bekommen und warte noch auf eine Antwort",
    "fr": "Je voudrais annuler ma commande parce que le colis est en retard",
    "es": "Quiero cambiar la dirección de mi pedido porque no estoy en casa",
    "pt": "Eu não recebi a minha encomenda e quero saber onde ela está",
    "it": "Non ho ancora ricevuto il pacco che ho ordinato la settimana scorsa",
}
OTHER_SCRIPTS = {
    "ru": "подскажите, когда придёт мой заказ",
    "zh": "请问我的订单什么时候可以送到家里",
    "ja": "わたしの注文はいつとどきますか",
    "ko": "제 주문은 언제 도착하는지 알려주세요",
    "ar": "متى سيصل الطلب إلى منزلي",
    "hi": "मेरा सामान मेरे घर पर कब तक पहुंचेगा",
    "el": "πότε θα φτάσει η παραγγελία μου",
    "he": "מתי ההזמנה שלי תגיע אליי הביתה",
    "th": "สินค้าของฉันจะมาถึงเมื่อไหร่",
}
SHORT = [
    *(("no", "Når åpner apoteket?"), ("no", "Eg veit ikkje kva eg skal gjere"), ("no", "Tusen takk for hjelpen")),
    *(
        ("da", "Hvad er hovedstaden i Frankrig?"),
        ("sv", "Jag har glömt mitt lösenord"),
        ("nl", "Ik ben mijn wachtwoord vergeten"),
    ),
    *(
        ("de", "wann öffnet die apotheke"),
        ("de", "WANN ÖFFNET DIE APOTHEKE"),
        ("zh", "今天天气怎么样"),
        ("id", "Saya ingin membatalkan pesanan"),
    ),
    *(("sw", "Naomba msaada na agizo langu"), ("en", "hello"), ("en", "reset my password"), ("fr", "merci beaucoup")),
    *(("und", ""), ("und", "12345"), ("und", "🙂"), ("und", "https://example.com/de/wetter")),
    ("de", "Warum geht das nicht?\n```python\n" + "# return the first of the items\n" * 9 + "```"),
]


@pytest.mark.parametrize(("code", "text"), [*LATIN.items(), *OTHER_SCRIPTS.items(), *SHORT])
def test_language_of(code, text):
    assert language_of(text) == code
    assert code in LANGUAGES


def test_language_of_any_characters_is_a_listed_code():
    rng = random.Random(0)
    texts = ("".join(chr(start + rng.randrange(90)) for _ in range(20)) for start in range(0, 0xE000, 200))
    assert {language_of(text) for text in texts} <= LANGUAGES


def test_the_identifier_is_loaded_only_when_used():
    code = "import sys, guard_proxy.text.language; sys.exit('py3langid' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_detect_script_matches_laya():
    rng = random.Random(1)
    starts = [0x61, 0xE0, 0x3B1, 0x430, 0x561, 0x5D0, 0x628, 0x10D0, 0x1200, 0x1780, 0x3042, 0x4E00, 0xAC00, 0xFF41]
    starts += [*range(0x915, 0xD80, 0x80), 0xD9A, 0xE01, 0xE99, 0xF40, 0x1000, 0x13A0, 0x30]
    seen = set()
    for _ in range(2000):
        scripts = rng.sample(starts, rng.randint(1, 3))
        text = "".join(chr(rng.choice(scripts) + rng.randrange(9)) for _ in range(rng.randrange(12)))
        assert detect_script(text) == laya.detect_script(text), text
        seen.add(detect_script(text))
    assert seen == set(SCRIPTS)


@pytest.mark.parametrize("text", [ENGLISH, *LATIN.values(), *OTHER_SCRIPTS.values(), "", "42", "hello мир", "hello"])
def test_analyse_matches_laya(text):
    for state in (text, text.encode(), [text, 7], {"ключ": {"body": text}}):
        ours, theirs = analyse(state), laya.detect_language(state)
        assert ours == {key: theirs[key] for key in ours}
        assert is_english(state) == laya.is_english(state)


@pytest.mark.parametrize("text", LATIN.values())
def test_a_foreign_value_or_line_is_named_as_laya_names_it(text):
    for state in ({"note": ENGLISH * 20, "body": text}, f"{ENGLISH * 10}\n{text}\n{ENGLISH * 10}"):
        ours, theirs = analyse(state), laya.detect_language(state)
        assert ours == {key: theirs[key] for key in ours}
        assert ours["mixed_segment"] == text


@pytest.mark.parametrize(
    "text", [*LATIN.values(), *OTHER_SCRIPTS.values(), "Saya ingin membatalkan pesanan saya sekarang"]
)
def test_no_amount_of_english_hides_a_foreign_value(text):
    result = analyse([ENGLISH * 1000, {"a": [text]}, ENGLISH * 1000])
    assert (result["is_english"], result["mixed_segment"]) == (False, text)


@pytest.mark.parametrize(
    "value", ["José García", "Иван Петрович", "Let α be the angle", "x = foo(bar)", "東京", "ok", None]
)
def test_names_symbols_and_code_leave_a_state_english(value):
    assert is_english([ENGLISH, value])


def test_a_deep_or_circular_state():
    state = inner = []
    for _ in range(5000):
        inner.append(inner := [])
    inner += [state, LATIN["de"]]
    assert analyse(state)["language"] == "de"
