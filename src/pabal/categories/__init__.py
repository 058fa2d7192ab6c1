"""Categories of messages: their limits for each recipient, and users' preferences about them."""
