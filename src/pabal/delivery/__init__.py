"""The path of a message, from the API to a provider and on to its final status."""
