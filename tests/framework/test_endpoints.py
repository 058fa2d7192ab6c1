from functools import partial

import pytest

from pabal.framework.http.endpoints import Endpoint


class Storeless:
    async def handle(self, call):
        return None


@pytest.mark.parametrize("handler", [Storeless().handle, partial(Storeless.handle, None)])
def test_a_handler_that_could_not_be_audited_is_refused_when_declared(handler):
    with pytest.raises(TypeError, match="POST /v1/things needs a method"):
        Endpoint("POST", "/v1/things", handler, "admin", 204)
