"""Released paths: stored pickles look for their classes here."""
