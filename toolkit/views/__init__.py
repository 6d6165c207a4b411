"""Pictures. Each draws what an operation really did, and holds no rule of its own."""
