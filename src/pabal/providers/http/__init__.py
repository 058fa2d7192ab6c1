"""The HTTP transport that every vendor's adapter shares."""

from pabal.providers.http.exchange import Response
from pabal.providers.http.origin import check_origin
from pabal.providers.http.status import verdict_by_status
from pabal.providers.http.transport import Transport

__all__ = ["Response", "Transport", "check_origin", "verdict_by_status"]
