"""Takes tensors that are in a device's memory."""
