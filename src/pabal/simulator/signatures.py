"""Signature checks of JSON Web Tokens."""

from typing import Any

import jwt
import msgspec
from cryptography.hazmat.primitives.asymmetric import ec, rsa


def verified_claims(
    token: str, key: rsa.RSAPublicKey | ec.EllipticCurvePublicKey, algorithm: str
) -> dict[str, Any]:
    """Return a JWT's claims, unvalidated, or raise `jwt.PyJWTError` for a bad signature."""
    payload = jwt.PyJWS().decode(token, key, algorithms=[algorithm])
    try:
        return msgspec.json.decode(payload, type=dict[str, Any])
    except msgspec.DecodeError as error:
        raise jwt.DecodeError("The claims are not a JSON object") from error
