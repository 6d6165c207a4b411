"""Running models, and keeping track of which output is which."""
