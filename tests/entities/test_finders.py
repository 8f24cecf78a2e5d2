import importlib
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guard_proxy.entities.config import EntitiesConfig
from guard_proxy.entities.finders import Finders
from guard_proxy.entities.national_ids import NUMERIC
from tests.entities.samples import API_KEY, FINDERS, JWT, NOISE, PASSWORD, PRIVATE_KEY, found

# The value stands between « and ».
POSITIVE = {
    "email": [
        "Write to «ana@example.com».",
        "<«ana.maria+news@mail.example.co.uk»>",
        "mailto:«o'brien@example.ie»?subject=hi",
        "'«ana@example.com»'",
        "请联系«ana@example.com»谢谢",
        "«ana@example.com»로 연락",
        "«josé.núñez@correo.es»",
        "почта «иван@почта.рф»",
        "https://example.com/unsubscribe?who=«ana%40example.com»&x=1",
        r'{"body": "Hello\n«ana@example.com»"}',
        "**«ana@example.com»**",
        "«ana＠example.com»",
        "https://example.com/?email=«ana@example.com»",
    ],
    "phone": [
        "🙂 call «202-555-0143», thanks",
        "«(202) 555-0143 ext. 12»",
        "**«202.555.0143»**",
        "«+1 202 555 0143»",
        "«+44 (0)20 7946 0958»",
        "«+4915123456789»",
        "«0049 30 901820»",
        "«+91 98765 43210»",
        "«+33 6 12 34 56 78» 10 times",
        "London «020 7946 0958»",
        "«06 12 34 56 78»",
        "«06.12.34.56.78»",
        "Ruf an unter «030/901820»",
        "«(11) 91234-5678»",
        "«8 (912) 345-67-89»",
        "«010-1234-5678»로",
        "電話は«０３－１２３４－５６７８»です",
        "我的手机号是«13812345678»。",
        "请发给«13812345678»。",
        "هاتفي «٠٥٠١٢٣٤٥٦٧»",
        "mi teléfono es «612345678»",
        "tel. «601 234 567»",
        "my number is «555-0143»",
        "«9876543210» (mobile)",
        '{"phone_number": «2025550143»}',
        "Phone:\n«2025550143»",
        "«202\u2011555\u20110143»",
    ],
    "card": [
        "«4111111111111111»",
        "«4111 1111 1111 1111» 12/27 123",
        "«5500-0055-5555-5559».",
        "«3782 822463 10005»",
        "卡号«6200000000000005»",
        "card «1234567812345670»",
        "card «41111111 11111111»",
        "order paid with «4111 1111 1111 1111»",
        "`«4111\u00a01111\u00a01111\u00a01111»`",
    ],
    "iban": [
        "«GB29 NWBK 6016 1331 9268 19» then",
        "«DE89370400440532013000»",
        "iban «de89 3704 0044 0532 0130 00»",
        "«BE68 5390 0754 7034» with this text",
        "konto «61 1090 1014 0000 0712 1981 2874»",
    ],
    "ip": [
        "web-one «93.184.216.34»",
        "Block «5.9.12.200» now",
        "x-forwarded-for: «5.9.12.200»",
        "ssh to build-box «5.9.12.200»",
        "nginx 1.27.0\nhost «5.9.12.200»",
        "nginx 1.27.0\nIt refused «5.9.12.200»",
        "from «93.184.216.34»:443",
        "It was «203.0.113.7».",
        "ip «8.20.4.1»",
        "[«2606:2800:220:1:248:1893:25c8:1946»]:80",
        "«2a04:4e42::323»: refused",
    ],
    "national_id": [
        "«123-45-6789»",
        "SSN «123-45-6789»",
        "my ssn is «123456789»",
        "«390.533.447-05»",
        "«360426199101010071»",
        "«971013-2019902»",
        "DNI «54362315K»",
        "«RCCMNL83S18D969H»",
        "«131052-308T»",
        "«AB 12 34 56 C»",
        "«S1234567D»",
        "«A123456789»",
        "«2 95 10 99 126 111 93»",
        "«880320-0016»",
        "«2341 2341 2346»",
        "PESEL: «44051401359»",
        "dowód «ABA300000»",
        "BSN «111222333»",
        "T.C. kimlik «17291716060»",
        "Passport ID «C01X00T47»",
        "driver's license number is «D245-938-19-203»",
        "паспорт «4509 123456»",
    ],
    "api_key": [
        f"OPENAI_API_KEY=«{API_KEY}»",
        "«" + "sk-" + f"ant-api03-{NOISE[:60]}»",
        "«" + "AK" + f"IA{NOISE[:16].upper()}»",
        "«" + "gh" + f"p_{NOISE[:36]}»",
        "«" + "AI" + f"za{NOISE[:35]}»",
        "«" + "xo" + f"xb-1234567890-{NOISE[:24]}»",
        "«" + "sk_" + f"live_{NOISE[:24]}»",
        "«" + "h" + f"f_{NOISE[:34]}»",
        f"aws_secret_access_key = «{NOISE[:20]}/{NOISE[:19]}»",
        f"Authorization: Bearer «{NOISE[:32]}»",
        f'{{\\"api_key\\": \\"«{NOISE[:32]}»\\"}}',
        f"https://example.com/v1?api_key=«{NOISE[:32]}»&page=2",
        f"SECRET_KEY_BASE=«{NOISE[:32]}»",
    ],
    "jwt": [f"Cookie: session=«{JWT}»; path=/"],
    "private_key": [
        f"key:\n«{PRIVATE_KEY}»\ndone",
        f'{{"private_key": "«{json.dumps(PRIVATE_KEY)[1:-1]}»\\n"}}',
        f"«{PRIVATE_KEY[:96]}» is all I have",
    ],
    "password": [
        f"postgres://app:«{PASSWORD}»@db.example.com:5432/app",
        "redis://:«p@ss»@cache:6379",
        f"Server=db;User Id=sa;Password=«{PASSWORD}»;",
        "Server=db; Uid=sa; Pwd=«sunflower»;",
        "host=db user=app password=«sunflower» dbname=app",
        "jdbc:mysql://db/app?user=a&password=«sunflower»&ssl=1",
        "DB_PASSWORD=«sunflower»",
        f'{{"password": "«{PASSWORD}»"}}',
        f"my password is «{PASSWORD}».",
        f"Пароль: «{PASSWORD}»",
        'password = "«correct horse battery»"',
    ],
}

HARMLESS = [
    "numpy 1.26.4, version 10.2.0.41, Chrome/120.0.60.71, pkg==1.2.3.40, section 4.2.1.13",
    "opencv-python 4.10.0.84",
    "I have opencv-python 4.10.0.84, name==1.2.3.4 and nvidia-cudnn-cu12 == 9.1.0.70",
    "Package        Version\nipython        8.26.0\njupyter_client 8.6.2.1\nPyQt5          5.15.2.140\n",
    "ipykernel=6.29.5=pypi_0\r\nlibcublas=12.1.0.106=0\r\n",
    'opencv-python = "^4.10.0.84", opencv-python (4.10.0.84), some-lib@1.2.3.400, "some-lib": "1.2.3.40"',
    "commit 3f786850e387550fdab836ed7e6dc881de23001b, 550e8400-e29b-41d4-a716-446655440000",
    "2024-03-14 15:09:26.535897, 14/03/2024, 20240314150926, 1710428966, 1710428966535",
    "pi is 3.141592653589793 and e is 2.718281828459045; 0.4111111111111111",
    "Return it modulo 1000000007. The range is 1-2147483647, or 10 000 000 000.",
    "It is called 1000000 times, for 1,234,567,890 rows and $4111111111111111.",
    "x = 123-456 + 7890123; 100 - 200 - 3000; [1, 22, 333, 4444, 55555]; 10 20 30 40 50",
    "ISBN 978-0-306-40615-7, order 4111111111111111, invoice 0612345678",
    "4111 1111 1111 1112 and GB29 NWBK 6016 1331 9268 18 fail their checks",
    "10.0.0.7, 192.168.1.1, 172.16.4.2, 127.0.0.1, 0.0.0.0, 255.255.255.0, 8.8.8.8, ::1, fe80::1",
    "std::vector<int>, a[1::2], 12:30:45, 00:1a:2b:3c:4d:5e",
    "git@github.com:org/repo.git, logo@2x.png, react@18.2.0, @types/node, ssh://root@db.example.com",
    "y = x@w.T + self.a@self.b",
    "password = getpass(); password = form.password.data; login(password=user_password)",
    "DB_PASSWORD=${DB_PASSWORD} API_KEY=your-api-key-here postgres://user:{password}@localhost/db",
    "The password must be changed. password: str = Field(min_length=8)",
    '{"password": "Enter a password", "password_hint": "Forgot it?"}',
    "task-runner-with-a-very-long-name, sk-learn-compatible-estimators",
    f'{{"nextPageToken": "{NOISE[:32]}", "max_tokens": 1234567, "token": "hello"}}',
    "PWD=/home/app",
    "Boston, MA 02110-1301; ObjectIdentifier('1.3.101.112')",
    "password = base64.b16encode(raw[8:]); f(aws_secret_access_key=s3_aws_secret_access_key)",
    "SELECT * FROM t WHERE id = 1234567890 AND ts > 1700000000 LIMIT 100",
    "Ich habe ein Haus für 1234567 Euro. Nie mam 12345678 zł.",
    "Revival in 1997 (333 performances), 1914-1918, pages 1234-1256",
]


@pytest.mark.parametrize(("kind", "marked"), [(kind, marked) for kind, some in POSITIVE.items() for marked in some])
def test_finds_exactly_the_value(kind, marked):
    value = marked[marked.index("«") + 1 : marked.index("»")]
    assert found(marked.replace("«", "").replace("»", "")) == [(kind, value)]


@pytest.mark.parametrize("text", HARMLESS)
def test_leaves_alone_what_is_not_personal(text):
    assert found(text) == []


def test_values_side_by_side_are_told_apart():
    text = "202-555-0143 202-555-0144 4111111111111111 DE89370400440532013000 BE68 5390 0754 7034 a@b.io,c@d.io"
    assert [kind for kind, _ in found(text)] == ["phone", "phone", "card", "iban", "iban", "email", "email"]


@pytest.mark.parametrize("delimiter", [",", ";", "\t", " | "])
def test_a_heading_says_what_its_column_holds(delimiter):
    rows = [("name", "phone", "order id"), *[('"Lee, Ana"', f"61234567{n}", f"71234567{n}") for n in range(9)]]
    text = "Customers\r\n" + "\r\n".join(delimiter.join(row) for row in rows)
    assert found(text) == [("phone", f"61234567{n}") for n in range(9)]


def test_a_cue_is_spent_on_its_own_number():
    assert found('{"phone": "555-0143", "population": 12345678}') == [("phone", "555-0143")]


@pytest.mark.parametrize("scheme", [scheme for scheme in NUMERIC if scheme.words], ids=lambda scheme: scheme.name)
def test_a_named_scheme_finds_the_librarys_own_example(scheme):
    module = importlib.import_module(f"stdnum.{scheme.name}")
    examples = [re.sub(r"\D", "", number) for number in re.findall(r"\('([^']+)'\)", module.__doc__)]
    examples += ["198803200016", "039337423", "136410132"]
    number = next(number for number in examples if len(number) == scheme.length and module.is_valid(number))
    assert found(f"{scheme.words[0]}\n\nAna Lee, {number}") == [("national_id", number)]


def test_private_addresses_are_found_on_request():
    finders = Finders(EntitiesConfig(private_ips=True))
    assert found("10.0.0.7, 127.0.0.1, version 10.2.0.4", finders) == [("ip", "10.0.0.7")]


def test_a_named_region_needs_no_cue():
    assert found("Ana, 2025550143") == []
    assert found("Ana, 2025550143", Finders(EntitiesConfig(phone_regions=["us"]))) == [("phone", "2025550143")]


def test_ignored_values_and_domains():
    finders = Finders(EntitiesConfig(ignore=["@acme.com", "202-555-0100"]))
    text = "Help@ACME.com, 202-555-0100, ana@notacme.com"
    assert found(text, finders) == [("email", "ana@notacme.com")]


def test_a_finding_does_not_show_its_value():
    assert "ana" not in repr(FINDERS.find("ana@example.com"))


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(
    st.lists(
        st.sampled_from([*'0149 -.()+@:/\\\n",;x', "\ud800", "é", "中", "tel", "a.io", "DE89", "password=", "4111"])
    )
)
def test_findings_are_ordered_and_never_overlap(pieces):
    text = "".join(pieces * 3)
    edges = [edge for finding in FINDERS.find(text) for edge in (finding.start, finding.end)]
    assert edges == sorted(edges)
    assert all(0 <= edge <= len(text) for edge in edges)


@pytest.mark.parametrize("field", ["passport", "phone", "pesel"])
def test_the_bounds_of_a_schema_are_no_ones_numbers(field):
    assert found(f'{{"{field}":{{"maximum":2147483647}}, "{field}": {{"exclusiveMinimum": 44051401359}}}}') == []


@pytest.mark.parametrize("code", ["y = x@self.weight", "A@B.transpose(-1, -2)", "12+@app.route('/')"])
def test_an_operator_or_a_decorator_is_no_address(code):
    assert found(code) == []


def test_a_key_may_hold_symbols():
    key = "a8#k2$lq9!zx7@m3n^p0w(v5)r1t&y6u*e4" + "_h2+j-s=b0c7d1f"
    assert found(f"SECRET_KEY = '{key}'") == [("api_key", key)]
