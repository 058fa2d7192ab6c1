"""Deletes a user's data, or a cancelled message's content, from every feature that holds it."""
