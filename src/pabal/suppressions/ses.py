"""Reads Amazon SES's notifications of bounces and complaints. No I/O.

An identity's notifications and a configuration set's events have the same shape, apart from the
name of the type's field, so both are read.
"""

import re
from contextlib import suppress

from msgspec import Struct
from msgspec.json import decode

from pabal.infra.addresses import email_address
from pabal.providers.smtp.mail import MESSAGE_ID_HEADER
from pabal.suppressions.rules import EmailFeedback, FeedbackType

_OUR_MESSAGE_ID = re.compile(r"<?([0-9a-f]{32})(?:\.[0-9a-f]+@.*)?")
_ID_HEADERS = (MESSAGE_ID_HEADER.lower(), "message-id")
_NOT_COMPLAINTS = ("not-spam", "auth-failure")


class _Recipient(Struct, rename="camel"):
    email_address: str
    status: str | None = None
    action: str | None = None


class _Bounce(Struct, rename="camel"):
    bounce_type: str
    bounced_recipients: list[_Recipient]
    bounce_sub_type: str | None = None


class _Complaint(Struct, rename="camel"):
    complained_recipients: list[_Recipient]
    complaint_feedback_type: str | None = None
    complaint_sub_type: str | None = None


class _Header(Struct):
    name: str
    value: str


class _Mail(Struct):
    headers: list[_Header] = []


class _Notification(Struct):
    mail: _Mail | None = None
    bounce: _Bounce | None = None
    complaint: _Complaint | None = None


def read_ses_notification(text: str) -> list[EmailFeedback]:
    """Return a notification's bounces and complaints. Raises `msgspec.DecodeError`."""
    notification = decode(text, type=_Notification)
    headers = notification.mail.headers if notification.mail else []
    named = (message_id_in(each.value) for each in headers if each.name.lower() in _ID_HEADERS)
    message_id = next(filter(None, named), None)
    feedback = []
    for recipient, kind, code in _reports(notification):
        with suppress(ValueError):  # Pabal cannot have sent to an address that it would refuse.
            email = email_address(recipient.email_address)
            feedback.append(EmailFeedback(kind, email, message_id, code and code[:100]))
    return feedback


def message_id_in(text: str) -> str | None:
    """Return the message's id from itself, or from the Message-ID header of its email."""
    found = _OUR_MESSAGE_ID.fullmatch(text.strip())
    return found[1] if found else None


def _reports(notification: _Notification) -> list[tuple[_Recipient, FeedbackType, str | None]]:
    complaint, bounce = notification.complaint, notification.bounce
    if complaint and complaint.complaint_feedback_type not in _NOT_COMPLAINTS:
        # A subtype means that SES did not send it, because of an earlier complaint.
        kind: FeedbackType = "bounce" if complaint.complaint_sub_type else "complaint"
        code = complaint.complaint_sub_type or complaint.complaint_feedback_type
        return [(each, kind, code) for each in complaint.complained_recipients]
    if bounce is None:
        return []
    kind = "bounce" if bounce.bounce_type == "Permanent" else "soft_bounce"
    return [
        (each, kind, each.status or bounce.bounce_sub_type)
        for each in bounce.bounced_recipients
        if not _may_have_arrived(bounce, each)
    ]


def _may_have_arrived(bounce: _Bounce, recipient: _Recipient) -> bool:
    """Return whether it is only a delay, or an automatic reply, which SES reports as a bounce."""
    if bounce.bounce_type == "Permanent":
        return False
    is_unexplained = bounce.bounce_sub_type in ("General", "Undetermined") and not recipient.status
    return recipient.action == "delayed" or (is_unexplained and recipient.action != "failed")
