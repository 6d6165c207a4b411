"""`tk.inspect`."""
