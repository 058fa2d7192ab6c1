"""From a file as people save it to numbered rows of text."""
