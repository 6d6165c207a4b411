"""Where a tensor's elements went, and how near two tensors are."""
