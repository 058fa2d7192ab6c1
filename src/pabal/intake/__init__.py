"""From a request to records in the log: its shape, its validity, its ids and its expiry."""
