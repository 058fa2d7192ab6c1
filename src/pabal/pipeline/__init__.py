"""The stages, each a handler on the parallel consumer, and what they share."""
