"""One package a vendor. All but SMTP send through the transport in `http`."""
