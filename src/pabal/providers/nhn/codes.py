"""NHN Cloud's codes. A number means one thing for SMS and another for AlimTalk."""

from typing import NamedTuple

from pabal.domain.messages import Carrier
from pabal.domain.outcomes import Verdict
from pabal.domain.receipts import Result
from pabal.providers.code_meanings import BY_RESULT, BY_VERDICT, Meaning
from pabal.providers.korean.reading import by_code


class CodeTables(NamedTuple):
    """What the codes of one NHN Cloud product mean."""

    verdicts: dict[str, Verdict]
    """For the codes in the response to a send."""
    request_wide: frozenset[str]
    """Refusals that apply to every recipient, so that splitting the batch would not help."""
    results: dict[str, Result]
    """For the codes in delivery reports."""

    def meaning_of(self, code: str) -> Meaning | None:
        verdict = self.verdicts.get(code)
        if verdict is Verdict.ELSEWHERE:
            return "message_refused"
        return BY_VERDICT.get(verdict) or BY_RESULT.get(self.results.get(code))


_BAD_TEXT = "-2014 -2015 -2023 -6003 -8000"
SMS = CodeTables(
    by_code(
        {
            Verdict.ACCOUNT: "-1000 -1001 -1002 -1003 -1004 -1007 -1008 -2052 -2312 -2313"
            " -6000 -6004 -9995 -9998",
            Verdict.PERMANENT: f"4 -1005 -1006 -2001 -2016 -2018 -2019 -9996 -9997 {_BAD_TEXT}"
            " -2024",
            Verdict.OPT_OUT: "-6001",
            Verdict.RETRY: "-2021",
            Verdict.UNKNOWN: "-9999",
        }
    ),
    frozenset(_BAD_TEXT.split()),
    by_code(
        {
            Result.DELIVERED: "1000",
            Result.FAILED: "1001 1003 2001 3000 3011 3014 3015 3017 3018 3019 E999",
            Result.UNREACHABLE: "1002 1019 2000 2002 2003 2004 2005 2006 2007"
            " 3001 3002 3003 3004 3005 3007 3008",
            Result.REJECTED: "3006 3009 3010 3012 3013 3016 E911 E913 E915 E919",
        }
    ),
)

KEY_SEEN = "-1005"
_NO_TEMPLATE = "-3003 -3005"
_ALL_FAILED = "-1031"
ALIMTALK = CodeTables(
    by_code(
        {
            Verdict.ACCOUNT: "-1000 -1001 -1006 -1027 -2017 -4004 -4005",
            Verdict.PERMANENT: "4 -2000 -2001 -2002 -2019 -3048 -4019 -8006",
            # Each vendor has its own copy of a template, and its own banned words.
            Verdict.ELSEWHERE: f"{_NO_TEMPLATE} {_ALL_FAILED} -1028 -3004 -3010 -3011 -3049 -8008",
            Verdict.UNKNOWN: f"{KEY_SEEN} -9999",
        }
    ),
    frozenset(f"{_NO_TEMPLATE} {_ALL_FAILED}".split()),
    by_code(
        {
            Result.DELIVERED: "1000 MRC01",
            Result.FAILED: "1002 1003 1006 1007 1011 1021 1022 1023 1024 1025 1027"
            " 2001 3006 3012 9998",
            Result.UNREACHABLE: "1020 3008 3018 3019 3020 3021",
            Result.REJECTED: "3013 3014 3015 3016 4132 4133 4134 "
            + " ".join(map(str, range(3022, 3059))),  # The message does not fit its template.
            Result.UNKNOWN: "3000 3005 4000 4001 9999",
        }
    ),
)

IN_PROGRESS = frozenset({"1", "2", "7", "READY", "SENDING"})
ENDED_UNTRIED = by_code(
    {Result.FAILED: "0 FAILED", Result.REJECTED: "4 5 6 CANCEL DUPLICATED FAILED_AD"}
)
"""This and `IN_PROGRESS` hold statuses, by number in a search and by name in a webhook."""

CARRIERS: dict[str, Carrier] = {"10001": "skt", "10002": "kt", "10003": "lgu"}
