"""A running platform: the HTTP server and the stages of one process, or of several."""
