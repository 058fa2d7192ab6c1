"""Addresses as history keeps them."""


def masked(address: str) -> str:
    """Return enough of an address to tell it from others, but never enough to send to it."""
    if "@" in address:
        mailbox, _, domain = address.rpartition("@")
        return f"{mailbox[: min(2, len(mailbox) // 3)]}…@{domain}"
    return "…" + address[len(address) - min(6, len(address) // 3) :]
