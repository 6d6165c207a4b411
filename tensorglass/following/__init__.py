"""`tk.follow`."""
