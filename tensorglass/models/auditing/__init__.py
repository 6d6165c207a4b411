"""`tk.audit`."""
