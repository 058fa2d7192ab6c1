"""Addresses as history keeps them."""


def masked(address: str) -> str:
    """Enough of the end to tell a user's devices apart, and never enough to send to one."""
    return "…" + address[len(address) - min(6, len(address) // 3) :]
