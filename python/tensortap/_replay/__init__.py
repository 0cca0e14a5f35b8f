"""Reruns one module's kept call. It needs both sides of the package, and PyTorch."""

from tensortap._replay.search import replay

__all__ = ["replay"]
