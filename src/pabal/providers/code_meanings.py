"""What vendors' numeric codes mean, in words that the API shows and the console translates."""

from typing import Literal

from pabal.domain.outcomes import Verdict
from pabal.domain.receipts import Result

Meaning = Literal[
    "accepted_by_vendor",
    "reached_the_phone",
    "invalid_message",
    "message_too_long",
    "message_refused",
    "filtered_as_spam",
    "number_blocked",
    "template_mismatch",
    "account_or_sender_problem",
    "balance_too_low",
    "sender_number_not_allowed",
    "vendor_or_carrier_failure",
    "no_route_to_number",
    "too_many_requests",
    "phone_unreachable",
    "phone_switched_off",
    "phone_out_of_coverage",
    "phone_storage_full",
    "number_not_in_service",
    "not_reachable_on_kakaotalk",
    "recipient_opted_out",
    "result_unknown",
]

BY_VERDICT: dict[Verdict | None, Meaning] = {
    Verdict.SENT: "accepted_by_vendor",
    Verdict.PERMANENT: "message_refused",
    Verdict.ACCOUNT: "account_or_sender_problem",
    Verdict.RETRY: "vendor_or_carrier_failure",
    Verdict.THROTTLE: "too_many_requests",
    Verdict.DEAD: "number_not_in_service",
    Verdict.OPT_OUT: "recipient_opted_out",
    Verdict.UNKNOWN: "result_unknown",
}
"""For a code of which an adapter knows only the class. `ELSEWHERE` differs by vendor."""

BY_RESULT: dict[Result | None, Meaning] = {
    Result.DELIVERED: "reached_the_phone",
    Result.FAILED: "vendor_or_carrier_failure",
    Result.UNREACHABLE: "phone_unreachable",
    Result.REJECTED: "message_refused",
    Result.OPTED_OUT: "recipient_opted_out",
    Result.UNKNOWN: "result_unknown",
}
