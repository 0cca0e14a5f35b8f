"""The trainer's side of a run, without PyTorch: its steps, listeners and values."""
