"""The PyTorch hooks. Only this package imports torch, and only when a tensor or model turns up."""
