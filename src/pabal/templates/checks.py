"""The checks on a template that is about to be stored. No I/O."""

from collections.abc import Collection

from pabal.domain.messages import AlimTalkButton, InvalidField
from pabal.infra.field_errors import nested_under
from pabal.providers.smtp.mail import reply_to_header
from pabal.templates.locales import comparable_tag
from pabal.templates.rules import BUTTON_LINKS, LAYOUT_SLOT, TemplateContent, TemplateTexts
from pabal.templates.urls import valid_url

MOST_CHARACTERS = 1_000_000
MOST_TAGS = 10_000

_REQUIRED_LINKS = {"WL": ("link",), "AL": ("ios_link", "android_link")}
_ALLOWED_LINKS = {"WL": ("link", "pc_link"), "AL": BUTTON_LINKS}


def check_template(template: TemplateContent, alimtalk_providers: Collection[str]) -> None:
    """Raise `InvalidField` for any fault that shows without variables. Parsing may take a while."""
    if not (template.body or template.html or template.sms or template.alimtalk_body):
        raise InvalidField("body", "is required")
    if len({comparable_tag(tag) for tag in template.locales}) < len(template.locales):
        raise InvalidField("locales", "has one language tag twice, in two spellings")
    if sum(len(source) for _, source in template.all_sources()) > MOST_CHARACTERS:
        reason = f"take the template over {MOST_CHARACTERS:,} characters in all"
        raise InvalidField("locales", reason, "payload_too_large")
    _check_texts(template, template.is_liquid, alimtalk_providers)
    for tag, texts in template.locales.items():
        try:
            _check_texts(texts, template.is_liquid, alimtalk_providers)
        except InvalidField as error:
            raise nested_under(error, f"locales.{tag}") from None
    if template.reply_to is not None:
        reply_to_header(template.reply_to)
    if template.layout and not (template.is_liquid and template.html):
        raise InvalidField("layout", 'goes only with html and "syntax": "liquid"')
    if template.is_liquid:
        _check_liquid(template)


def is_layout(template: TemplateContent) -> bool:
    """Return whether a template can go around others: in every language, it prints `content`."""
    if not (template.is_liquid and template.html) or template.layout:
        return False
    from pabal.templates.liquid.parsing import parse

    pages = (template.texts_for(tag)[0].html for tag in (None, *template.locales))
    return all(html and LAYOUT_SLOT in parse(html).variables for html in pages)


def not_a_layout(field: str) -> InvalidField:
    reason = f"a layout is a Liquid template with no layout, whose html has {{{{ {LAYOUT_SLOT} }}}}"
    return InvalidField(field, reason, "invalid_template")


def _check_texts(texts: TemplateTexts, is_liquid: bool, providers: Collection[str]) -> None:
    for field in ("button_variables", "buttons", "alimtalk_body"):
        if getattr(texts, field) and not texts.alimtalk:
            raise InvalidField(field, "goes only with alimtalk")
    if texts.alimtalk and not (texts.body or texts.alimtalk_body):
        raise InvalidField("body", "is required")
    if texts.button_variables and (is_liquid or texts.buttons):
        raise InvalidField("button_variables", "cannot go with Liquid or buttons; give buttons")
    for provider in texts.alimtalk.keys() - set(providers):
        raise InvalidField(f"alimtalk.{provider}", "is not an AlimTalk provider", "no_provider")
    for index, button in enumerate(texts.buttons):
        _check_button(f"buttons[{index}]", button)
    for field in ("image", "link"):
        if (url := getattr(texts, field)) and not url.lstrip().startswith(("#{", "{{", "{%")):
            valid_url(field, url.partition("{")[0].removesuffix("#") + "x", field)


def _check_button(field: str, button: AlimTalkButton) -> None:
    for name in BUTTON_LINKS:
        if getattr(button, name) is None:
            if name in _REQUIRED_LINKS.get(button.type, ()):
                raise InvalidField(f"{field}.{name}", f"is required with the type {button.type}")
        elif name not in _ALLOWED_LINKS.get(button.type, ()):
            raise InvalidField(f"{field}.{name}", f"does not go with the type {button.type}")


def _check_liquid(template: TemplateContent) -> None:
    from pabal.templates.liquid.parsing import parse

    sources = dict(template.all_sources())
    if sum(text.count("{{") + text.count("{%") for text in sources.values()) > MOST_TAGS:
        reason = f"take the template over {MOST_TAGS:,} tags and outputs in all"
        raise InvalidField("locales" if template.locales else "body", reason, "invalid_template")
    for field, source in sources.items():
        try:
            parse(source)
        except InvalidField as error:
            raise InvalidField(field, str(error), error.code) from None
