"""What the Korean vendors of SMS and AlimTalk have in common."""
