"""The cookie that carries a console session."""

from starlette.responses import Response

SESSION_COOKIE = "pabal_session"


def set_session_cookie(answer: Response, value: str, max_age: int | None, is_https: bool) -> None:
    """Set the cookie. With no `max_age`, the browser drops it when it closes."""
    # With no path, the browser takes the console's own, under whatever prefix a proxy gives it.
    answer.set_cookie(
        SESSION_COOKIE, value, max_age, path=None, secure=is_https, httponly=True, samesite="strict"
    )
