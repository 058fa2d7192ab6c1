"""Solapi's codes. One set of status codes serves answers and reports alike."""

from pabal.domain.messages import Carrier
from pabal.domain.outcomes import Verdict
from pabal.domain.receipts import Result
from pabal.providers.code_meanings import Meaning
from pabal.providers.korean.reading import by_code

REQUEST_ERRORS = {
    "InvalidAPIKey": Verdict.ACCOUNT,
    "SignatureDoesNotMatch": Verdict.ACCOUNT,
    "RequestTimeTooSkewed": Verdict.ACCOUNT,
    "NotEnoughBalance": Verdict.ACCOUNT,
    "ResourceNotFound": Verdict.ACCOUNT,
    "ValidationError": Verdict.PERMANENT,
    # No salt is used twice, so something on the way repeated the request.
    "DuplicatedSignature": Verdict.UNKNOWN,
}

IN_PROGRESS = ("2000", "3000")

_BAD_FIELD = "1010 1011 1013 1014 1023 1025 1027 1028 1029 1031 1032 1033 1034 2011 3011"
_BLOCKED_NUMBER = "1060 2060 3047"
_BLOCKED = f"{_BLOCKED_NUMBER} 2254 3054 3055 3060 3102 3108"
_TEMPLATE = "1042 1043 1044 1045 1046 1047 1048 1049 1050 1051 1052 1053 3103 3105"
_ACCOUNT = "1020 1030 1041 1062 1064 2062 2063 2064 2230 3013 3059 3101 3106"
_OUTAGE = "1021 1022 1024 1058 2024 3012 3024 3031 3052 3053 3056 3058"
_HANDSET = "3040 3041 3042 3043 3044 3045 3046 3051 3057"
_NO_SUCH_NUMBER = "3010 3032 3050"
_NOT_ON_KAKAOTALK = "3104 3107"
_OPTED_OUT = "1061 2061"
_UNTOLD = "3014 3048"
_TWICE_IN_A_REQUEST = "1026"

BLOCKED_NUMBER = frozenset(_BLOCKED_NUMBER.split())
RECIPIENT_ONLY = frozenset(f"{_HANDSET} {_TWICE_IN_A_REQUEST} {_BLOCKED_NUMBER}".split())
VERDICTS = by_code(
    {
        Verdict.SENT: "2000 3000 4000",
        Verdict.PERMANENT: f"{_BAD_FIELD} {_BLOCKED} {_NOT_ON_KAKAOTALK}",
        Verdict.ELSEWHERE: _TEMPLATE,
        Verdict.ACCOUNT: _ACCOUNT,
        Verdict.RETRY: f"{_OUTAGE} {_HANDSET} {_TWICE_IN_A_REQUEST}",
        Verdict.DEAD: _NO_SUCH_NUMBER,
        Verdict.OPT_OUT: _OPTED_OUT,
        Verdict.UNKNOWN: _UNTOLD,
    }
)
RESULTS = by_code(
    {
        Result.DELIVERED: "4000",
        Result.REJECTED: f"{_BAD_FIELD} {_BLOCKED} {_TEMPLATE} {_TWICE_IN_A_REQUEST}",
        Result.FAILED: f"{_ACCOUNT} {_OUTAGE}",
        Result.UNREACHABLE: f"{_HANDSET} {_NO_SUCH_NUMBER} {_NOT_ON_KAKAOTALK}",
        Result.OPTED_OUT: _OPTED_OUT,
        Result.UNKNOWN: _UNTOLD,
    }
)
_BY_GROUP: dict[Meaning, str] = {
    "accepted_by_vendor": "2000 3000",
    "reached_the_phone": "4000",
    "invalid_message": f"{_BAD_FIELD} {_TWICE_IN_A_REQUEST}",
    "message_refused": _BLOCKED,
    "template_mismatch": _TEMPLATE,
    "account_or_sender_problem": _ACCOUNT,
    "vendor_or_carrier_failure": _OUTAGE,
    "phone_unreachable": _HANDSET,
    "number_not_in_service": _NO_SUCH_NUMBER,
    "not_reachable_on_kakaotalk": _NOT_ON_KAKAOTALK,
    "recipient_opted_out": _OPTED_OUT,
    "result_unknown": _UNTOLD,
}
_MORE_EXACTLY: dict[Meaning, str] = {
    "message_too_long": "1031",
    "filtered_as_spam": "2254 3054 3055",
    "number_blocked": _BLOCKED_NUMBER,
    "balance_too_low": "1030 2230",
    "sender_number_not_allowed": "1062 2062 3059",
    "no_route_to_number": "3058",
    "phone_out_of_coverage": "3042",
    "phone_switched_off": "3043",
    "phone_storage_full": "3044",
}
MEANINGS = by_code(_BY_GROUP) | by_code(_MORE_EXACTLY)
CARRIERS: dict[str, Carrier] = by_code(
    {"skt": "45005 SKT", "kt": "45008 KT KTF", "lgu": "45006 LGU LGU+ LGT"}
)
"""By network code or name."""
