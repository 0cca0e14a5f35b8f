"""The private names that the extension module uses."""

import torch
from torch import Tensor

from tensortap._torch.compat.autograd import graph_task_id
from tensortap._torch.compat.lookup import optional, or_else
from tensortap._torch.compat.modules import STAND_IN
from tensortap._torch.compat.tensors import unobserved


def for_the_extension() -> dict[str, object]:
    """What the extension needs to handle plain tensors without Python."""
    carrier = None  # without it, gradients are hooked from Python
    if hasattr(optional("_C._FunctionBase"), "_register_hook_dict"):
        with unobserved(), torch.inference_mode(False):
            carrier = torch.empty(0, device="cpu", requires_grad=True)
    return {
        # Without it, tensors are read through data_ptr().
        "exchange": getattr(Tensor, "__dlpack_c_exchange_api__", None),
        "graph_task_id": graph_task_id,
        "set_eval_frame": or_else(
            "_C._dynamo.eval_frame.set_eval_frame",
            lambda _: None,
            "torch.compile may compile capture's own code after a graph break",
        ),
        "carrier": carrier,
        "base": "_base",
        "backward_hooks": "_backward_hooks",
        "register_hook_dict": "_register_hook_dict",
        "call_impl": "_call_impl",
        "compiled_call_impl": STAND_IN,
    }
