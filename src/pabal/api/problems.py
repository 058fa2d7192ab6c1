"""Errors as `application/problem+json`."""

from collections.abc import Mapping
from http import HTTPStatus

import msgspec
from starlette.responses import Response

from pabal.api.schemas import ProblemBody
from pabal.domain.messages import InvalidField

MEDIA_TYPE = "application/problem+json"


class Problem(Exception):
    def __init__(
        self,
        status: int,
        code: str,
        detail: str,
        field: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(detail)
        self.body = ProblemBody(HTTPStatus(status).phrase, status, code, detail, field)
        self.headers = headers

    @classmethod
    def invalid(cls, error: InvalidField) -> "Problem":
        detail = f"{error.field or 'the request'}: {error}"
        return cls(422, error.code, detail, error.field or None)

    @classmethod
    def try_again(cls, code: str, detail: str) -> "Problem":
        return cls(503, code, detail, headers={"Retry-After": "1"})

    def response(self) -> Response:
        return Response(msgspec.json.encode(self.body), self.body.status, self.headers, MEDIA_TYPE)
