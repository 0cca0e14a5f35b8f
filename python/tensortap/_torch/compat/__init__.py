"""Every use of a private PyTorch name, by topic, each with a fallback."""

from tensortap._torch.compat import (
    autograd,
    compiler,
    distributed,
    extension,
    hooks,
    lookup,
    modules,
    scalers,
    tensors,
)

__all__ = [
    "autograd",
    "compiler",
    "distributed",
    "extension",
    "hooks",
    "lookup",
    "modules",
    "scalers",
    "tensors",
]
