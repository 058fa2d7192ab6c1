"""What became of each message: timelines, search, statistics and retention."""
