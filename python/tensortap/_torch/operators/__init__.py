"""Looks inside a module's forward: `op/*`, `op_grad/*` and `attention/*`."""
