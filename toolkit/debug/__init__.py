"""Looking inside a user's own models and files."""
