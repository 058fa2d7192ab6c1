"""`pabal send` and `pabal status`."""

import json
from contextlib import closing, suppress
from typing import Annotated, Any, cast

import typer

from pabal.framework.cli.failures import fail
from pabal.framework.cli.options import (
    ConfigOption,
    FallbackOption,
    IdArgument,
    JsonOption,
    KeyOption,
    PairsOption,
    SendAtOption,
    TtlOption,
    UrlOption,
    name_and_value,
)
from pabal.framework.cli.output import print_timeline

WaitOption = Annotated[
    float, typer.Option(min=0, metavar="SECONDS", help="Wait this long for a final status.")
]


def send(
    key: KeyOption,
    user: Annotated[str | None, typer.Option(help="Send to all of this user's devices.")] = None,
    fcm: Annotated[str | None, typer.Option(help="Send to this FCM token.")] = None,
    apns: Annotated[str | None, typer.Option(help="Send to this APNs token.")] = None,
    webpush: Annotated[str | None, typer.Option(help="Send to this subscription, in JSON.")] = None,
    provider: Annotated[str | None, typer.Option(help="The token's, if not the default.")] = None,
    phone: Annotated[str | None, typer.Option(help="Send to this number.")] = None,
    email: Annotated[str | None, typer.Option(help="Send to this address.")] = None,
    title: str | None = None,
    body: str | None = None,
    image: Annotated[str | None, typer.Option(help="The HTTPS URL of a picture.")] = None,
    link: Annotated[str | None, typer.Option(help="The URL that a tap opens.")] = None,
    template: str | None = None,
    locale: Annotated[str | None, typer.Option(show_default="the user's")] = None,
    category: str | None = None,
    variable: PairsOption = None,
    variables: Annotated[
        str | None, typer.Option(metavar="JSON", help="For variables that are lists or objects.")
    ] = None,
    fallback: FallbackOption = None,
    data: PairsOption = None,
    channel: Annotated[str | None, typer.Option(show_default="the recipient's usual one")] = None,
    lane: str = "realtime",
    app: str = "default",
    ttl: TtlOption = None,
    send_at: SendAtOption = None,
    ordering_key: str | None = None,
    reference: str | None = None,
    idempotency_key: str | None = None,
    wait: WaitOption = 0,
    url: UrlOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Send one message and print its id, or with --wait its timeline."""
    from pabal.channels.registry import channels_for
    from pabal.domain.messages import RecipientKind
    from pabal.framework.cli.remote import Remote

    recipient = _given(user=user, fcm=fcm, apns=apns, webpush=webpush, phone=phone, email=email)
    if len(recipient) != 1:
        fail("give one of --user, --fcm, --apns, --webpush, --phone and --email")
    request = _given(
        channel=channel or channels_for(cast(RecipientKind, next(iter(recipient))))[0],
        lane=lane,
        app=app,
        to=recipient | _given(provider=provider, locale=locale),
        title=title,
        body=body,
        image=image,
        link=link,
        template=template,
        category=category,
        variables=_json_object(variables) | dict(map(name_and_value, variable or ())) or None,
        fallback=fallback,
        data=data and dict(map(name_and_value, data)),
        ttl=ttl,
        send_at=send_at,
        ordering_key=ordering_key,
        reference=reference,
        idempotency_key=idempotency_key,
    )
    with closing(Remote.find(url, key, config)) as remote:
        message_id = remote.send(**request)
    if wait:
        status(message_id, key, wait, url, config, as_json)
    else:
        typer.echo(json.dumps({"ids": [message_id]}) if as_json else message_id)


def status(
    message_id: IdArgument,
    key: KeyOption,
    wait: WaitOption = 0,
    url: UrlOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what became of a message."""
    from pabal.framework.cli.remote import Remote

    with closing(Remote.find(url, key, config)) as remote:
        message = remote.timeline(message_id.strip(), wait)
    if as_json:
        typer.echo(json.dumps(message, ensure_ascii=False))
    else:
        print_timeline(message)


def _json_object(text: str | None) -> dict[str, Any]:
    value = None
    with suppress(ValueError, RecursionError):
        value = json.loads(text or "{}")
    if not isinstance(value, dict):
        fail("--variables must be a JSON object")
    return value


def _given(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
