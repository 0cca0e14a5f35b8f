"""What differs between versions of PyTorch, and its private names."""
