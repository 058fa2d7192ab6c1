"""The `inbox` channel: messages that are stored for each user, who reads and archives them."""
