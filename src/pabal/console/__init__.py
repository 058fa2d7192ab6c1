"""The web console: static pages, and the API's own endpoints behind a session cookie."""
