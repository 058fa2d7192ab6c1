"""Users' profiles and push devices."""
