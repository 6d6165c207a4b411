"""Released paths: notebooks that were handed out import from here."""
