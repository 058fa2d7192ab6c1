"""Says what a failed step of a trial means for the operator. No I/O."""

import re
from collections.abc import Iterable

from pabal.domain.outcomes import Outcome, Verdict
from pabal.domain.receipts import Result
from pabal.providers.http import Response

_LONGEST_ANSWER = 400
_SHORTEST_SECRET = 6
_ACCESS_TOKEN = re.compile(r'(?<=_token")\s*:\s*"[^"]*"?')

_FIREWALL = "Check that this machine may reach the vendor: the firewall, and https_proxy."
_BY_CODE = {
    "dns_failed": "The vendor's name does not resolve. Check this machine's DNS, and any url.",
    "connect_failed": _FIREWALL,
    "connect_timeout": _FIREWALL,
    "tls_failed": "The TLS handshake failed. Check the port, and any proxy on the way.",
    "untrusted_certificate": "If a proxy inspects TLS, name its authority in ca_file.",
    "host_not_allowed": "Add the subscription's push service to allowed_hosts.",
}
_BY_VERDICT = {
    Verdict.ACCOUNT: "Check the credentials, the sender's registration and the balance in the"
    " vendor's console.",
    Verdict.DEAD: "Check the recipient. A device token works only with its own project, app and"
    " APNs environment: choose its provider with --provider.",
    Verdict.OPT_OUT: "This recipient has opted out at the vendor. Use another.",
    Verdict.PERMANENT: "Look the code up in the vendor's documentation, and check the recipient.",
    Verdict.ELSEWHERE: "Check that the account may send this kind of message to this recipient.",
    Verdict.THROTTLE: "The account is over its rate limit. Try again shortly.",
    Verdict.RETRY: "The fault may pass. Try again, and look at the vendor's status page.",
    Verdict.UNKNOWN: "It may have been sent all the same. Look for it in the vendor's console.",
}
RECEIPT_FIXES = {
    Result.FAILED: "The vendor or the carrier failed. Give the vendor's support its id.",
    Result.UNREACHABLE: "Check that the number is right and the phone is on.",
    Result.REJECTED: "Check the sender's registration, and for AlimTalk the template's text.",
    Result.OPTED_OUT: _BY_VERDICT[Verdict.OPT_OUT],
    Result.UNKNOWN: "The vendor cannot say. See whether it arrived.",
}


def fix_for(outcome: Outcome) -> str:
    code = (outcome.code or "").removeprefix("sign_in_")
    return _BY_CODE.get(code) or _BY_VERDICT[outcome.verdict]


def quoted(answer: Response, secrets: Iterable[object]) -> str:
    """Return the start of a vendor's answer on one line, without any secret that it echoes."""
    text = _ACCESS_TOKEN.sub(': "…"', answer.body.decode(errors="replace"))
    for secret in secrets:
        if isinstance(secret, str) and len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "…")
    text = "".join(filter(str.isprintable, " ".join(text.split())))
    return f"HTTP {answer.status} {text[:_LONGEST_ANSWER]}".rstrip()
