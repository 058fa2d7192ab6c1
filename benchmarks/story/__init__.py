"""The story that Pabal was built to end, replayed at the scale of one machine."""
