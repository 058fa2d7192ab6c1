"""Messages and the rules about them. No I/O: time and randomness are passed in."""
