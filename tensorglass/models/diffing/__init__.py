"""`tk.diff`."""
