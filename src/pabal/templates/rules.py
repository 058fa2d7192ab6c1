"""A template's texts, and which of them a reader of each language gets."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from pabal.domain.messages import AlimTalkButton, Attachment
from pabal.templates.locales import comparable_tag, fallback_tags
from pabal.templates.placeholders import variables_in

LAYOUT_SLOT = "content"
"""The variable that holds a mail's own HTML while its layout is rendered."""
BUTTON_LINKS = "link", "pc_link", "ios_link", "android_link"

_TEXT_FIELDS = "title", "body", "html", "sms", "alimtalk_body", "image", "link"
_USES_LOCALE = re.compile(r"\|\s*(?:number|money|date|time|datetime)\b")


class TemplateTexts(Struct, frozen=True, omit_defaults=True):
    """A message's texts for every channel in one language, before their variables are filled in."""

    title: str | None = None
    """A push's title, an email's subject."""
    body: str | None = None
    html: str | None = None
    """For email. Values are escaped."""
    sms: str | None = None
    """The text for SMS, if not `body`."""
    alimtalk: dict[str, str] = {}
    """Each provider's id for the approved template."""
    button_variables: list[str] = []
    """Variables that the approved AlimTalk template uses outside its text, as in a button."""
    alimtalk_body: str | None = None
    """The approved AlimTalk text, if not `body`."""
    buttons: list[AlimTalkButton] = []
    """The approved AlimTalk template's buttons."""
    image: str | None = None
    link: str | None = None

    def sources(self) -> Iterator[tuple[str, str]]:
        """Yield the name and the source of each text that may hold variables."""
        for field in _TEXT_FIELDS:
            if (source := getattr(self, field)) is not None:
                yield field, source
        for index, button in enumerate(self.buttons):
            for field in BUTTON_LINKS:
                if (source := getattr(button, field)) is not None:
                    yield f"buttons[{index}].{field}", source

    def translated(self, translation: "TemplateTexts") -> "TemplateTexts":
        """Return these texts with those that a translation gives in their place.

        `sms` and `html` are other forms of `body`, so a translated body replaces them too. An
        AlimTalk is approved as a whole, so its text and buttons always stay with their ids.
        """
        changes = {name: text for name, text in asdict(translation).items() if text}
        if translation.body:
            changes = {"sms": None, "html": None} | changes
        approved = translation if translation.alimtalk else self
        changes["alimtalk_body"] = approved.alimtalk_body or approved.body
        changes |= {"buttons": approved.buttons, "button_variables": approved.button_variables}
        return replace(self, **changes)


class TemplateContent(TemplateTexts, frozen=True, dict=True):
    """A whole template: its top-level texts, their translations and the syntax of them all."""

    syntax: Literal["liquid"] | None = None
    """None for `#{name}`."""
    locales: dict[str, TemplateTexts] = {}
    default_locale: str | None = None
    """The language of the top-level texts."""
    layout: str | None = None
    """The name of the template whose `html` goes around this one's."""
    layout_content: "TemplateContent | None" = None
    """That template, once it has been looked up. It is never stored."""
    reply_to: str | None = None
    attachments: tuple[Attachment, ...] = ()
    version: int | None = None
    """Set by `TemplateCache`. It is never stored with the texts."""

    @property
    def is_liquid(self) -> bool:
        return self.syntax == "liquid"

    @cached_property
    def depends_on_reader(self) -> bool:
        """Whether the reader's locale or time zone can change the result."""
        if self.locales or (self.layout_content and self.layout_content.depends_on_reader):
            return True
        return self.is_liquid and any(_USES_LOCALE.search(text) for _, text in self.sources())

    def texts_for(self, locale: str | None) -> tuple[TemplateTexts, str | None]:
        """Return the texts for a reader, and the locale in which to format numbers and dates.

        That is the reader's own, unless they get top-level texts known to be in another language.
        """
        if self.locales or self.default_locale:
            for tag in fallback_tags(locale):
                if texts := self._texts_by_tag.get(tag):
                    return texts, locale
        return self, self.default_locale or locale

    def all_sources(self) -> Iterator[tuple[str, str]]:
        """Yield the name and the source of each text, in every language."""
        yield from self.sources()
        for tag, texts in self.locales.items():
            yield from ((f"locales.{tag}.{field}", source) for field, source in texts.sources())

    def variables(self) -> list[str]:
        """Return the names of the variables that the template uses in any language, each once."""
        if self.is_liquid:
            from pabal.templates.liquid.parsing import parse

            names = [name for _, source in self.all_sources() for name in parse(source).variables]
        else:
            names = list(variables_in([source for _, source in self.all_sources()]))
        names += [name for t in (self, *self.locales.values()) for name in t.button_variables]
        if self.layout_content:
            names += [name for name in self.layout_content.variables() if name != LAYOUT_SLOT]
        return list(dict.fromkeys(names))

    @cached_property
    def _texts_by_tag(self) -> dict[str, TemplateTexts]:
        """The complete texts of each locale, with what it leaves out taken from a shorter tag."""
        top_level = TemplateTexts(*(getattr(self, f) for f in TemplateTexts.__struct_fields__))
        complete = dict.fromkeys(fallback_tags(self.default_locale), top_level)
        for tag in sorted(self.locales, key=len):
            base = next((complete[t] for t in fallback_tags(tag) if t in complete), top_level)
            complete[comparable_tag(tag)] = base.translated(self.locales[tag])
        return complete
