"""The request and response bodies of the template API."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct, convert
from msgspec.structs import asdict, replace

from pabal.attachments.rules import AttachmentRequests, attachments_of
from pabal.domain.messages import (
    DEFAULT_APP,
    AlimTalkButton,
    AlimTalkButtonType,
    Attachment,
    Channel,
    Content,
)
from pabal.infra.field_errors import matching
from pabal.infra.request_fields import Label, Locale, RequestBody
from pabal.templates.fields import TemplateName, Variables
from pabal.templates.placeholders import LONGEST_TEXT
from pabal.templates.rules import TemplateContent, TemplateTexts
from pabal.templates.store import StoredTemplate
from pabal.templates.urls import LONGEST_URL

MOST_LOCALES = 50

Text = Annotated[str, Meta(min_length=1, max_length=LONGEST_TEXT)]
Url = Annotated[str, Meta(min_length=1, max_length=LONGEST_URL)]
VendorTemplateId = Annotated[
    str, matching(r"^[!-~]{1,100}$(?!\n)", "1 to 100 ASCII characters with no space")
]


class ButtonRequest(RequestBody, frozen=True):
    """A button of the approved AlimTalk template. Its links may have variables."""

    name: Annotated[str, Meta(min_length=1, max_length=14)]
    type: AlimTalkButtonType = "WL"
    link: Url | None = None
    pc_link: Url | None = None
    ios_link: Url | None = None
    android_link: Url | None = None


class TextsRequest(RequestBody, frozen=True):
    """A template's texts in one language."""

    title: Text | None = None
    body: Text | None = None
    html: Annotated[Text, Meta(description="For email. Values are escaped.")] | None = None
    sms: Annotated[Text, Meta(description="The text for SMS, if not `body`.")] | None = None
    image: Annotated[Url, Meta(description="The HTTPS URL of a picture.")] | None = None
    link: Annotated[Url, Meta(description="The URL that a tap opens.")] | None = None
    alimtalk: Annotated[
        dict[str, VendorTemplateId],
        Meta(description="By provider, its id for the approved template."),
    ] = {}
    alimtalk_body: Annotated[Text, Meta(description="The approved text, if not `body`.")] | None = (
        None
    )
    buttons: Annotated[list[ButtonRequest], Meta(max_length=5)] = []
    button_variables: Annotated[
        list[Label],
        Meta(max_length=100, description="Without `buttons`, those that only the buttons use."),
    ] = []


class WordingRequest(TextsRequest, frozen=True):
    """`#{name}` stands for a variable, unless `syntax` is `liquid`."""

    syntax: Literal["liquid"] | None = None
    locales: Annotated[
        dict[Locale, TextsRequest], Meta(max_length=MOST_LOCALES, description="Translations.")
    ] = {}
    default_locale: Annotated[Locale, Meta(description="Of the top-level texts.")] | None = None
    layout: Annotated[TemplateName, Meta(description="Goes around `html`.")] | None = None
    app: Label | None = None
    reply_to: str | None = None
    attachments: AttachmentRequests = []

    def content(self, app: str = DEFAULT_APP) -> TemplateContent:
        """Return what to store for this app. Raises `InvalidField`."""
        texts = convert(replace(self, attachments=[]), TemplateContent, from_attributes=True)
        return replace(texts, attachments=attachments_of(app, self.attachments))


class NamedWordingRequest(WordingRequest, frozen=True, kw_only=True):
    name: TemplateName


class TemplateView(Struct):
    app: str
    name: str
    version: int
    syntax: Literal["liquid"] | None
    title: str | None
    body: str | None
    html: str | None
    sms: str | None
    image: str | None
    link: str | None
    alimtalk: dict[str, str]
    alimtalk_body: str | None
    buttons: list[AlimTalkButton]
    button_variables: list[str]
    locales: dict[str, TemplateTexts]
    default_locale: str | None
    layout: str | None
    reply_to: str | None
    attachments: tuple[Attachment, ...]
    variables: list[str]
    created_by: str
    created_at: datetime
    archived_at: datetime | None


class TemplateViews(Struct):
    items: list[TemplateView]


class PreviewRequest(RequestBody, frozen=True):
    variables: Variables = {}
    locale: Locale | None = None
    time_zone: Label | None = None
    channel: Annotated[Channel, Meta(description="Every channel if left out.")] | None = None
    draft: Annotated[WordingRequest, Meta(description="In place of the stored texts.")] | None = (
        None
    )


class Preview(Struct):
    """What each channel would send of a template. `title` and `body` are those of the first."""

    title: str | None
    body: str | None
    channels: dict[Channel, Content]


def view_of(template: StoredTemplate) -> TemplateView:
    """Return a template as the API shows it. Listing its variables may have to parse it."""
    fields = asdict(template.wording) | asdict(template)
    del fields["wording"], fields["layout_content"]
    return TemplateView(**fields, variables=template.wording.variables())
