"""One file a migration. A released one is never edited."""
