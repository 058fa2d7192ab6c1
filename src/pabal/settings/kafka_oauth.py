"""The `[kafka.oauth]` table: where the tokens for signing in to Kafka come from.

Each kind of table is itself an `oauth_cb`. A call may block, and returns a token with its expiry.
"""

import time
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any

from pabal.infra.field_errors import matching
from pabal.settings.table import SettingsTable

_MAX_TOKEN_BYTES = 65_536
# A token is renewed halfway through its life, so its file is read every minute.
_FILE_TOKEN_LIFE = 120


class _TokenSource(SettingsTable, frozen=True, tag_field="type"):
    pass


class AwsMskIam(_TokenSource, frozen=True, tag="aws-msk-iam"):
    """Amazon MSK's IAM sign-in, with the credentials that the AWS SDK finds."""

    region: Annotated[str, matching(r"^[a-z]+(-[a-z]+)+-[0-9]+\Z", "such as ap-northeast-2")]
    role_arn: Annotated[str, matching(r"^arn:\S+:role/\S+\Z", "an IAM role's ARN")] | None = None

    def __post_init__(self) -> None:
        if not find_spec("aws_msk_iam_sasl_signer"):
            raise ValueError("needs AWS's signer package: install Pabal with its extra, [msk]")

    def __call__(self, _config: str | None) -> tuple[str, float]:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider as signer

        if self.role_arn:
            token, expiry_ms = signer.generate_auth_token_from_credentials_provider(
                self.region, self._assume_role()
            )
        else:
            token, expiry_ms = signer.generate_auth_token(self.region)
        return token, expiry_ms / 1000

    def _assume_role(self) -> Any:
        """Return a provider of the role's credentials. The signer's own way ignores `region`."""
        from boto3 import Session
        from botocore.credentials import EnvProvider

        sts = Session().client("sts", region_name=self.region)
        # Always one name, since MSK lets a connection sign in again only as the same principal.
        given = sts.assume_role(RoleArn=self.role_arn, RoleSessionName="pabal")["Credentials"]
        return EnvProvider(
            {
                "AWS_ACCESS_KEY_ID": given["AccessKeyId"],
                "AWS_SECRET_ACCESS_KEY": given["SecretAccessKey"],
                "AWS_SESSION_TOKEN": given["SessionToken"],
            }
        )


class TokenFile(_TokenSource, frozen=True, tag="file"):
    """A file that another program keeps a token in, as Kubernetes does for a service account."""

    token_file: Path
    extensions: dict[str, str] = {}

    def __post_init__(self) -> None:
        if not self.token_file.is_file():
            raise ValueError("token_file is not a file")

    def __call__(self, _config: str | None) -> tuple[str, float, str, dict[str, str]]:
        with self.token_file.open("rb") as file:
            content = file.read(_MAX_TOKEN_BYTES + 1)
        if len(content) > _MAX_TOKEN_BYTES or not content.isascii() or len(content.split()) != 1:
            raise ValueError(f"{self.token_file} must hold one token, of at most 64 KiB")
        token, now = content.decode().strip(), time.time()
        if (expiry := _expiry_of(token)) <= now:
            raise ValueError(f"the token in {self.token_file} has expired")
        return token, min(expiry, now + _FILE_TOKEN_LIFE), "", self.extensions


class TokenFunction(_TokenSource, frozen=True, tag="function"):
    """A function of the operator's own, written as for confluent-kafka's `oauth_cb`."""

    function: Annotated[str, matching(r"^[\w.]+:[\w.]+\Z", "a name such as my_module:get_token")]

    def __post_init__(self) -> None:
        try:
            found = resolve_name(self.function)
        except (ImportError, AttributeError) as error:
            raise ValueError(f"function cannot be imported: {error}") from None
        if not callable(found):
            raise ValueError("function is not callable")

    def __call__(self, config: str | None) -> Any:
        return resolve_name(self.function)(config)


TokenSource = AwsMskIam | TokenFile | TokenFunction


def _expiry_of(token: str) -> float:
    """Return a JWT's expiry time, or infinity for a token that does not tell it."""
    import jwt

    try:
        return float(jwt.decode(token, options={"verify_signature": False})["exp"])
    except (jwt.InvalidTokenError, KeyError, TypeError, ValueError):
        return float("inf")
