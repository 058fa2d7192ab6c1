"""Which texts are sent again after a receipt has refused them.

A receipt that blames the message or the recipient is usually right. But if the vendor is then found
to be refusing nearly everything, it was not, and the text deserves another vendor. So such a
refusal is held back for a short time, to see whether the vendor loses its trust.
"""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from pabal.delivery.routing.receipt_breaker import CarrierPath, ReceiptBreakerState
from pabal.domain.messages import Delivery
from pabal.domain.receipts import Awaited, Receipt, ReceivedReceipt, Result
from pabal.domain.replays import next_generation

COPY_KEPT_FOR = 1.0
"""In receipt windows. A refusal that comes later is believed at once."""
REFUSAL_HELD_FOR = 0.5
"""In receipt windows from the receipt."""


def may_be_resent(delivery: Delivery) -> bool:
    """Return whether to keep a copy of an accepted delivery, for another vendor to resend.

    A fallback is a better second try, a resend would break an order or count twice against the
    daily cap on advertisements, and two vendors that refuse a text are believed.
    """
    message = delivery.message
    is_plain = not (message.fallback or message.ordering_key or message.lane == "ad")
    return is_plain and not delivery.ruled_out


def is_doubtful(receipt: Receipt) -> bool:
    """Return whether a refusal may be the vendor's fault. An opt-out or a block never is."""
    return receipt.result in (Result.REJECTED, Result.UNREACHABLE) and not receipt.blocked


class HeldRefusal(Struct, frozen=True):
    """A refused delivery whose receipt has not been acted on yet."""

    delivery: Delivery
    awaited: Awaited
    report: ReceivedReceipt
    until: float

    def resend(
        self, trust: Mapping[CarrierPath, ReceiptBreakerState], now: float
    ) -> Delivery | None:
        """Return the delivery for another vendor, if the one that refused it is distrusted."""
        awaited = self.awaited
        audiences = {awaited.carrier or "unknown", self.report.receipt.carrier}
        is_distrusted = any(
            (path.channel, path.provider) == (awaited.channel, awaited.provider)
            and path.audience in audiences
            and not each.trusted
            for path, each in trust.items()
        )
        if not is_distrusted or now >= self.delivery.message.expires_at:
            return None
        return replace(next_generation(self.delivery), ruled_out=(awaited.provider,))
