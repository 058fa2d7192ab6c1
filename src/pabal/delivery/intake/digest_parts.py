"""Prepares a request of a category with a digest. No I/O.

Its template is rendered now as a small digest, so that the caller sees any error. Each message then
carries its own request, from which the real digest is made when the window ends.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.json import encode
from msgspec.structs import replace

from pabal.delivery.intake.contents import check_overrides, nests_deeper
from pabal.delivery.intake.requests import MessageRequest
from pabal.delivery.intake.validation import Templates, ValidRequest
from pabal.domain.messages import DigestPart, InvalidField

MAX_PART_BYTES, MAX_PART_DEPTH = 8 * 1024, 32
TRIAL_COUNTS = 2, 3
"""Templates often word "A", "A and B" and "A and 2 more" apart, so each is tried."""


def with_digest(
    variables: Mapping[str, Any], count: int, items: Sequence[Mapping[str, Any]]
) -> dict[str, Any]:
    """Return the variables with `digest` added, as a template sees it."""
    return {**variables, "digest": {"count": count, "items": list(items)}}


def digest_parts(request: MessageRequest, window: int) -> list[DigestPart]:
    """Return each recipient's part. Raises `InvalidField` if the request cannot be digested."""
    because = f"the category `{request.category}` has a digest"
    if request.template is None:
        raise InvalidField("template", f"is required, since {because}")
    for field in ("ordering_key", "attachments"):
        if getattr(request, field):
            raise InvalidField(field, f"cannot be given, since {because}")
    check_overrides(request)
    parts = []
    for index, recipient in enumerate(request.to):
        if recipient.user is None:
            raise InvalidField(f"to[{index}]", f"must be a user, since {because}")
        alone = replace(
            request,
            to=[replace(recipient, variables=None)],
            variables=(request.variables or {}) | (recipient.variables or {}),
            send_at=None,
            reference=None,
        )
        if nests_deeper(alone.variables, MAX_PART_DEPTH):
            raise InvalidField(
                "variables", f"are nested more than {MAX_PART_DEPTH} deep, and {because}"
            )
        if len(encoded := encode(alone)) > MAX_PART_BYTES:
            reason = f"take one recipient's request over {MAX_PART_BYTES:,} bytes, and {because}"
            raise InvalidField("variables", reason, "payload_too_large")
        parts.append(DigestPart(window, encoded.decode()))
    return parts


def as_digests_of(count: int, request: MessageRequest) -> MessageRequest:
    """Return a request to validate, in which each message is a digest of its own copies."""
    recipients = []
    for recipient in request.to:
        own = recipient.variables or {}
        item = (request.variables or {}) | own
        recipients.append(replace(recipient, variables=with_digest(own, count, [item] * count)))
    return replace(request, to=recipients)


def with_version(request: MessageRequest, templates: Templates) -> MessageRequest:
    """Return the request bound to its template's present version, which is the one validated."""
    texts = templates.get((request.template or "", request.template_version, request.app))
    return replace(request, template_version=texts.version) if texts else request


def with_parts(
    valid: ValidRequest, request: MessageRequest, parts: Sequence[DigestPart]
) -> ValidRequest:
    """Return a valid request as its caller gave it, with each recipient's part."""
    targets = [replace(each, digest=part) for each, part in zip(valid.targets, parts, strict=True)]
    return replace(valid, request=request, targets=targets)
