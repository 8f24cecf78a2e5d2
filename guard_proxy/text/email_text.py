"""What an e-mail says that is new, as one text."""

from email.parser import HeaderParser

from guard_proxy.text.email import email_state


def email_text(text: str) -> str:
    """The subject, if the text begins with headers that give one, and then the cleaned body."""
    message = HeaderParser().parsestr(text)
    subject = message["subject"]
    state = email_state(subject and str(subject), str(message.get_payload()) if subject else text)
    return "\n".join(filter(None, state.values())) or text
