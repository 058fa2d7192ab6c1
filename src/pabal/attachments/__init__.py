"""Files that go with emails: stored once in the database, and named by id in the log."""
