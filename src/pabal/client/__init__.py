"""The Python client of Pabal's API. It needs httpx, and nothing that the server needs."""

from pabal.client.callbacks import verify_callback
from pabal.client.clients import AsyncClient, Client
from pabal.client.errors import (
    ApiError,
    BadCallback,
    BulkStopped,
    Conflict,
    Forbidden,
    InvalidRequest,
    NotFinal,
    NotFound,
    PabalError,
    RateLimited,
    Unauthorized,
    Unavailable,
    Unreachable,
)
from pabal.client.requests import MessageRequest, Recipient
from pabal.client.results import (
    Attempt,
    Consent,
    Delivery,
    Device,
    Message,
    MessageStatus,
    Preview,
    Receipt,
    Template,
    User,
)

__all__ = [
    "ApiError",
    "AsyncClient",
    "Attempt",
    "BadCallback",
    "BulkStopped",
    "Client",
    "Conflict",
    "Consent",
    "Delivery",
    "Device",
    "Forbidden",
    "InvalidRequest",
    "Message",
    "MessageRequest",
    "MessageStatus",
    "NotFinal",
    "NotFound",
    "PabalError",
    "Preview",
    "RateLimited",
    "Receipt",
    "Recipient",
    "Template",
    "Unauthorized",
    "Unavailable",
    "Unreachable",
    "User",
    "verify_callback",
]
