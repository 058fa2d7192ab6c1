"""Addresses as history keeps them."""


def masked(address: str) -> str:
    """Enough to tell addresses apart, and never enough to send to one."""
    if "@" in address:
        mailbox, _, domain = address.rpartition("@")
        return f"{mailbox[: min(2, len(mailbox) // 3)]}…@{domain}"
    return "…" + address[len(address) - min(6, len(address) // 3) :]
