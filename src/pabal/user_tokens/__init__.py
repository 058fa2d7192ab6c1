"""Short-lived tokens with which an app or a browser acts for one user, under /v1/me."""
