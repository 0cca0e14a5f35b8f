"""Finds a training loop's optimizers, scalers and steps, for `watch`, `run` and the callbacks."""
