"""Every use of a private PyTorch name, by topic, each with a fallback or a clear error."""

from tensortap._torch.compat import (
    autograd,
    compiler,
    distributed,
    extension,
    modules,
    scalers,
    tensors,
)

__all__ = ["autograd", "compiler", "distributed", "extension", "modules", "scalers", "tensors"]
