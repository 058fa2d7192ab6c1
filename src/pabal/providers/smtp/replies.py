"""Classification of an SMTP server's refusals. No I/O.

The reply code and the enhanced status (RFC 3463) are read. The text often quotes the address, so it
is never kept; it is matched only for Amazon SES, which gives no enhanced status.
"""

import re
from enum import StrEnum

from msgspec.structs import replace

from pabal.domain.outcomes import Outcome, Verdict


class SmtpStage(StrEnum):
    """How far an SMTP conversation has got. The same reply code means different things at each."""

    CONNECT = "connect"
    TLS = "tls"
    AUTH = "auth"
    MAIL = "mail"
    RCPT = "rcpt"
    DATA = "data"
    MESSAGE = "message"
    """From the writing of the message to the reply. Only now can the server have accepted it."""


_ACCOUNT = Outcome(Verdict.ACCOUNT)
_DEAD = Outcome(Verdict.DEAD)
_ELSEWHERE = Outcome(Verdict.ELSEWHERE)
_PERMANENT = Outcome(Verdict.PERMANENT)
_RETRY = Outcome(Verdict.RETRY)
_THROTTLE = Outcome(Verdict.THROTTLE)
_MAILBOX_BUSY = Outcome(Verdict.RETRY, recipient_only=True)
# With no enhanced status, "no such user" and "we do not relay for you" look alike.
_PERHAPS_DEAD = Outcome(Verdict.DEAD, doubtful=True)

_ENHANCED = re.compile(r"#?([45]\.[0-9]{1,3})\.[0-9]{1,3}(?!\S)")


def _table(rows: dict[str, Outcome]) -> dict[str, Outcome]:
    return {key: outcome for keys, outcome in rows.items() for key in keys.split()}


# A key is a reply code, an enhanced status, the first two parts of one, or a first digit.
_ANY_STAGE = _table(
    {
        "4.4.5 4.5.3 4.7.28": _THROTTLE,
        "421 454": _RETRY,
        # Servers may hold back a refusal of the sender until a later stage.
        "530 534 535 538 4.1.7 4.1.8 5.1.7 5.1.8 5.2.252 5.4.5": _ACCOUNT,
        "5.7.8 5.7.9 5.7.23 5.7.25 5.7.26 5.7.27 5.7.57 5.7.60": _ACCOUNT,
    }
)
_MAILBOX = _table({"5.1.1 5.1.2 5.1.3 5.1.6 5.1.10 5.2.1": _DEAD, "4.2 5.2.2": _MAILBOX_BUSY})
_SESSION = _table({"4": _RETRY, "5": _ACCOUNT})
_RECIPIENT = _MAILBOX | _table(
    {
        "4.3": _RETRY,
        "4 552": _MAILBOX_BUSY,
        "5.7": _ELSEWHERE,
        "550 551 553": _PERHAPS_DEAD,
        "5": _PERMANENT,
    }
)
_CONTENT = _MAILBOX | _table(
    {"4.7.1": _MAILBOX_BUSY, "4": _RETRY, "5.2.3 5.3.4 552": _ELSEWHERE, "5 5.7": _PERMANENT}
)
_BY_STAGE = {SmtpStage.RCPT: _RECIPIENT, SmtpStage.DATA: _CONTENT, SmtpStage.MESSAGE: _CONTENT}

_SES_REPLIES = {
    # The quota is for a rolling 24 hours. Amazon advises a wait of up to ten minutes.
    "454 throttling failure: daily message quota": Outcome(Verdict.THROTTLE, retry_after=600),
    "454 throttling failure": _THROTTLE,
    "554 message rejected: email address is not verified": _ACCOUNT,
    "554 message rejected: sending paused": _ACCOUNT,
    "554 access denied": _ACCOUNT,
}
"""Amazon SES's replies, by prefix. The first that matches counts."""


def classify(stage: SmtpStage, code: int, text: str, has_accepted_mail: bool) -> Outcome:
    """Return the outcome of an SMTP reply that is not the expected success.

    `has_accepted_mail` is whether this server has accepted any mail from us yet.
    """
    if not 400 <= code < 600:
        verdict = Verdict.UNKNOWN if stage is SmtpStage.MESSAGE else Verdict.RETRY
        return Outcome(verdict, "unreadable_answer")
    basic = str(code)
    found = _ENHANCED.match(text)
    enhanced = [found[0].lstrip("#"), found[1]] if found and found[1][0] == basic[0] else []
    keys = [*enhanced, basic, basic[0]]
    tables = (_ANY_STAGE, _BY_STAGE.get(stage, _SESSION))
    outcome = next(table[key] for table in tables for key in keys if key in table)
    reply = f"{code} {text}".lower()
    outcome = next((o for start, o in _SES_REPLIES.items() if reply.startswith(start)), outcome)
    if stage is SmtpStage.RCPT and outcome is _ELSEWHERE and not has_accepted_mail:
        # A policy against this recipient, or against us? Until one mail passes, suspect us.
        outcome = _ACCOUNT
    return replace(outcome, code="_".join([stage, basic, *enhanced[:1]]))
