"""Takes tensors inside the graphs of torch.compile."""
