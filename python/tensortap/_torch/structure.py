"""A model's modules, parameters and buffers, by their names without wrappers' prefixes."""

from collections.abc import Mapping

from torch import Tensor, nn

from tensortap._recorder_ext import Snapshot
from tensortap._torch import compat

ROOT = "__root__"


def unwrap(module: nn.Module) -> nn.Module:
    while (inner := compat.modules.wrapped_module(module)) is not None:
        module = inner
    return module


def _whole_models_key(key: str, child: nn.Module) -> str:
    """Each of Megatron's pipeline stages numbers its layers from 0."""
    if key.isdigit() and type(child).__module__.startswith("megatron."):
        number = vars(child).get("layer_number")
        if isinstance(number, int) and type(child).__name__.endswith("TransformerLayer"):
            return str(number - 1)
    return key


class Structure:
    """As in `named_modules()`, whatever is shared keeps the first of its names.

    A plain tensor in a parameter's place is there for one call, as in `torch.func.functional_call`,
    so the parameter that `earlier` has under that name stays.
    """

    def __init__(self, model: nn.Module, prefix: str, earlier: "Structure | None" = None) -> None:
        self.modules: dict[str, nn.Module] = {}
        self.parameters: dict[str, Tensor] = {}
        #: Where each is found, since a module may replace a buffer in every forward.
        self.buffers: dict[str, tuple[Mapping[str, Tensor | None], str]] = {}
        self.root = unwrap(model)
        #: What stands around the model and its parts, as DDP does.
        self.wrappers: list[nn.Module] = []
        #: Whether copies of the modules do the work, as under DataParallel.
        self.replicated = False
        self._snapshot = Snapshot()
        self._seen: set[int] = set()
        self._shards: dict[int, Tensor] = {}  # by the id of what stands in for each
        self._visit(model, prefix)
        for name, parameter in earlier.parameters.items() if earlier else ():
            if not isinstance(self.parameters.get(name, parameter), nn.Parameter):
                self.parameters[name] = parameter

    def changed(self) -> bool:
        """Whether a module, parameter or buffer has since been added, removed or exchanged."""
        return self._snapshot.changed()

    def _is_new(self, member: object) -> bool:
        known = id(member) in self._seen
        self._seen.add(id(member))
        return not known

    def _visit(self, module: nn.Module, path: str, flattened: bool = False) -> None:
        if not self._is_new(module):
            return
        children, parameters, buffers = compat.modules.members(module)
        # FSDP1 exchanges the parameters in each call, and never for good.
        flattened |= type(module).__name__ == "FullyShardedDataParallel"
        for members in (children, buffers) if flattened else (children, parameters, buffers):
            if isinstance(members, dict):  # a scripted module's are not, and cannot change
                self._snapshot.add(members, with_values=members is not buffers)
        if (inner := compat.modules.wrapped_module(module)) is not None:
            self.replicated |= isinstance(module, nn.DataParallel)
            self.wrappers.append(module)
            self._visit(inner, path, flattened)
            return
        self.modules[path or ROOT] = module
        stem = f"{path}." if path else ""
        self._shards |= {
            id(whole): shard for whole, shard in compat.distributed.gathered_parameters(module)
        }
        for key, parameter in parameters.items():
            if parameter is not None and self._is_new(parameter):
                self.parameters[stem + key] = self._shards.get(id(parameter), parameter)
        for key, buffer in buffers.items():
            if buffer is None or self._is_new(buffer):
                self.buffers[stem + key] = buffers, key
        for key, child in children.items():
            if child is not None:
                self._visit(child, stem + _whole_models_key(key, child), flattened)
