"""Renders a template for one reader on one channel. `render_template` is the way in."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING

from msgspec.structs import replace

from pabal.channels.base import TextField, UrlField
from pabal.channels.registry import CHANNELS
from pabal.domain.messages import AlimTalk, AlimTalkButton, Channel, Content
from pabal.infra.unicode import composed
from pabal.templates.budget import RenderBudget
from pabal.templates.locales import LocaleSettings
from pabal.templates.placeholders import filled, text_of, variables_in
from pabal.templates.rules import BUTTON_LINKS, LAYOUT_SLOT, TemplateContent
from pabal.templates.urls import filled_url, valid_url

if TYPE_CHECKING:
    from pabal.templates.liquid.renderer import LiquidRenderer

_UNKNOWN_READER = LocaleSettings()
_NO_URLS: Mapping[str, str] = {}


def render_template(
    template: TemplateContent,
    channel: Channel,
    variables: Mapping[str, object] | None,
    reader: LocaleSettings = _UNKNOWN_READER,
) -> Content:
    """Return what a channel sends of a template, in the reader's language and time zone.

    Get `template` from `TemplateCache`, and `reader` from `LocaleSettings.default(settings)` and
    `with_reader`. It does no I/O and takes at most about 0.1 s. Raises `InvalidField`.
    """
    return CHANNELS[channel].render(draft_of(template, variables, reader, RenderBudget()))


def draft_of(
    template: TemplateContent,
    variables: Mapping[str, object] | None,
    reader: LocaleSettings,
    budget: RenderBudget,
    urls: Mapping[str, str] = _NO_URLS,
) -> "TemplateDraft":
    """Return one message's `Draft`, from which each of its channels renders its content.

    If `variables` is None the message uses none, and `#{` is ordinary text. `urls` are a request's
    own `image` and `link`, which take the place of the template's.
    """
    if template.syntax is None:
        return TemplateDraft(template, variables, reader, urls)
    return _LiquidDraft(template, variables, reader, urls, budget)


class TemplateDraft:
    """A channel's view of a `#{name}` template and one recipient's variables."""

    __slots__ = ("_locale", "_texts", "_urls", "variables")

    def __init__(
        self,
        template: TemplateContent,
        variables: Mapping[str, object] | None,
        reader: LocaleSettings,
        urls: Mapping[str, str],
    ) -> None:
        self.variables = variables
        self._texts, self._locale = template.texts_for(reader.locale)
        self._urls = urls

    def text(self, field: TextField, escape: Callable[[str], str] = str) -> str | None:
        source: str | None = getattr(self._texts, field)
        return source and self._fill(field, source, escape)

    def url(self, field: UrlField) -> str | None:
        if field in self._urls:
            return valid_url(field, self._fill_placeholders_in_url(self._urls[field]), field)
        source: str | None = getattr(self._texts, field)
        return source and valid_url(field, self._fill_url(field, source), field)

    def approved_template(self) -> AlimTalk | None:
        texts, values = self._texts, self.variables or {}
        if not texts.alimtalk:
            return None
        if texts.buttons:
            return self._finished_alimtalk()
        # The vendor gets every value, since only it knows all that its template uses.
        names = [*variables_in(texts.alimtalk_body or texts.body), *texts.button_variables]
        names += [name for name, value in values.items() if type(value) in (str, int, float)]
        return AlimTalk(texts.alimtalk, {name: composed(text_of(values, name)) for name in names})

    def _finished_alimtalk(self) -> AlimTalk:
        buttons = (self._button(f"buttons[{n}]", b) for n, b in enumerate(self._texts.buttons))
        return AlimTalk(self._texts.alimtalk, is_finished=True, buttons=tuple(buttons))

    def _button(self, field: str, button: AlimTalkButton) -> AlimTalkButton:
        links = {}
        for name in BUTTON_LINKS:
            if source := getattr(button, name):
                form = "web_button" if name in ("link", "pc_link") else "link"
                url = self._fill_url(f"{field}.{name}", source).strip()
                # Kakao refuses a button without its approved link, so a blank one is invalid.
                links[name] = valid_url(f"{field}.{name}", url or "#", form)
        return replace(button, **links)

    def _fill(self, field: str, source: str, escape: Callable[[str], str]) -> str:
        return source if self.variables is None else filled(source, self.variables, escape)

    def _fill_url(self, field: str, source: str) -> str:
        return self._fill_placeholders_in_url(source)

    def _fill_placeholders_in_url(self, url: str) -> str:
        return url if self.variables is None else filled_url(url, self.variables)


@cache
def _renderer_type() -> "type[LiquidRenderer]":
    """Import Liquid when first needed, since it is slow to load and many never use it."""
    from pabal.templates.liquid.renderer import LiquidRenderer

    return LiquidRenderer


class _LiquidDraft(TemplateDraft):
    """A channel's view of a Liquid template and one recipient's variables."""

    __slots__ = ("_layout", "_renderer")

    def __init__(
        self,
        template: TemplateContent,
        variables: Mapping[str, object] | None,
        reader: LocaleSettings,
        urls: Mapping[str, str],
        budget: RenderBudget,
    ) -> None:
        super().__init__(template, variables, reader, urls)
        self._layout = template.layout_content
        formats = LocaleSettings(self._locale, reader.time_zone, reader.region)
        self._renderer = _renderer_type()(variables or {}, formats, budget)

    def approved_template(self) -> AlimTalk | None:
        """Return the finished message, since a vendor cannot fill in Liquid."""
        return self._finished_alimtalk() if self._texts.alimtalk else None

    def _fill(self, field: str, source: str, escape: Callable[[str], str]) -> str:
        if field != "html":
            return self._renderer.text(field, source, escape)
        html = self._renderer.html(field, source)
        # In the language of the texts inside it, which is not always the reader's own.
        if self._layout and (layout := self._layout.texts_for(self._locale)[0].html):
            return self._renderer.html("layout", layout, {LAYOUT_SLOT: html})
        return html

    def _fill_url(self, field: str, source: str) -> str:
        return self._renderer.text(field, source, str)
