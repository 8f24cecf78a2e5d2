import random

import laya
import pytest

from guard_proxy.errors import InputError
from guard_proxy.text.email import clean_email_body, email_state

MESSAGES = [
    "Hello,\n\nI was charged twice for order 1042.\nCould you   look into it?",
    "The export button does nothing.  \n\n\n\n  It worked last week.",
    "Thanks for the quick fix, but the page is blank again.\nFrom: the settings tab, click Save.",
    "> Did it arrive?\nNot yet.\n> Shall we resend it?\nYes please.",
    "This is confidential: we are moving offices in May.",
]
SIGNATURES = [
    "",
    "\n\nBest regards,\nSam\nExample Ltd",
    "\nThanks!",
    "\n-- \nSam",
    "\n\nSent from my iPhone",
    "\nCordialement,\nSam",
]
FOOTERS = [
    "",
    "\n\nThis email is confidential and intended solely for the addressee.",
    "\n\nIf you have received this message in error, tell the sender.",
]
HISTORIES = [
    "",
    "\n\nOn Mon, 3 May 2021, Support <help@example.com> wrote:\n> We are on it.",
    "\n\n-----Original Message-----\nFrom: Support\nWe are on it.",
    "\n________________________________\nWe are on it.",
    "\n\nFrom: Support <help@example.com>\nSent: 3 May\n\nWe are on it.",
    "\n\nEl 3 de mayo de 2021, Soporte escribió:\nEstamos en ello.",
    "\n\n---------- Forwarded message ---------\nWe are on it.",
]


def test_matches_laya_on_generated_mail():
    rng = random.Random(0)
    for _ in range(1000):
        body = "".join(rng.choice(parts) for parts in (MESSAGES, SIGNATURES, FOOTERS, HISTORIES))
        body, max_chars = body.replace("\n", rng.choice(["\n", "\r\n"])), rng.choice([0, 70, 3000])
        assert clean_email_body(body, max_chars) == laya.clean_email_body(body, max_chars), body
        arguments = rng.choice([" Order ", None]), body, rng.choice([None, "", "sam@example.com"]), rng.random() < 0.5
        assert email_state(*arguments, thread=7, cc=None) == laya.email_state(*arguments, thread=7, cc=None)


@pytest.mark.parametrize(
    "body",
    [
        "It works now.\nThanks,\nbut please also send the invoice to my office",
        "The log is in C:\\new\\notes.\nIt is empty.",
        "Thanks,\nI need help",
        "Here is a list.\nBest buy of the year\nSent from my office yesterday",
    ],
)
def test_what_the_sender_wrote_is_kept(body):
    assert clean_email_body(body) == body


@pytest.mark.parametrize(
    "rest",
    [
        "Am 03.05.2021 um 10:00 schrieb Support:\nAlt",
        "On Mon, 3 May 2021 at 10:00, Support <help@example.com>\nwrote:\nOld",
        "From: Support\nSent: Monday, May 3, 2021\nOld",
        "Mit freundlichen Grüßen\nSam",
        "If you are not the intended\nrecipient, delete this.",
    ],
)
def test_more_kinds_of_history_and_footer(rest):
    assert clean_email_body(f"Please refund me\n{rest}") == "Please refund me"


def test_a_reply_below_a_long_quotation_is_found():
    assert clean_email_body("> an old line\n" * 50_000 + "Please refund me") == "Please refund me"


def test_a_negative_length_is_refused():
    with pytest.raises(InputError, match="max_chars"):
        clean_email_body("text", -1)
