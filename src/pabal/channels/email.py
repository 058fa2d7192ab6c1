"""Email, in plain text, HTML or both."""

import html
import re

from msgspec.structs import replace

from pabal.channels.ads import AdWording, require_settings, without_label
from pabal.channels.base import AddressKind, ChannelSpec, Contacts, Draft
from pabal.domain.messages import Content
from pabal.infra.addresses import email_address
from pabal.infra.unicode import one_line

_END_OF_BODY = re.compile(r"(?=</body\s*>)|\Z", re.IGNORECASE)


class EmailChannel(ChannelSpec):
    """A mail to one address, with the title as its subject."""

    name = "email"
    label = "email"
    address_kinds = (AddressKind("email", lambda text, _region: email_address(text)),)
    own_texts = ("html", "reply_to", "attachments")
    allows_ads = True
    quiet_hours_margin = None  # The law exempts email.
    has_unsubscribe_link = True

    def render(self, draft: Draft) -> Content:
        subject = draft.text("title", one_line)
        return Content(subject, draft.text("body"), html=draft.text("html", html.escape))

    def user_address(self, user: str, profile: Contacts | None) -> str | None:
        return profile.email if profile else None

    def example_address(self, region: str) -> str:
        return "a@example.com"

    def comparable(self, address: str) -> str:
        """Ignore case: Kim@example.com and kim@example.com are one mailbox nearly everywhere."""
        return address.lower()

    def label_ad(self, content: Content, wording: AdWording) -> Content:
        """Label the subject, and check that the settings have all that the footer will need."""
        require_settings("an email", {"public_url, for its unsubscribe link": wording.public_url})
        if not wording.korean:
            return content
        sender = {
            "ads.sender_name": wording.sender_name,
            "ads.sender_email": wording.sender_email,
            "ads.sender_phone": wording.sender_phone,
            "ads.sender_address": wording.sender_address,
        }
        require_settings("an email", sender)
        return replace(content, title=wording.with_label(without_label("title", content.title)))


def with_unsubscribe(content: Content, url: str, wording: AdWording) -> Content:
    """Add a footer with the sender's details and the unsubscribe link to each part of a mail."""
    contact = wording.sender_contact or ""
    details = filter(None, (wording.sender_address, wording.sender_phone, wording.sender_email))
    lines = [wording.sender_name or "", contact, *(d for d in details if d not in contact)]
    lines = list(filter(None, lines))
    words = "수신거부 (Unsubscribe)" if wording.korean else "Unsubscribe"
    plain = "\n".join([*lines, f"{words}: {url}"])
    link = f'<a href="{html.escape(url)}">{words}</a>'
    footer = f"<p>{'<br>'.join([*map(html.escape, lines), link])}</p>"
    return replace(
        content,
        body=content.body and f"{content.body.rstrip()}\n\n{plain}\n",
        html=content.html and _END_OF_BODY.sub(lambda _: footer, content.html, count=1),
        unsubscribe_url=url,
    )
