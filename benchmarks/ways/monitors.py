"""Libraries that watch a model. Each step's results are appended to one file."""

import json
import math
import pickle
from collections import defaultdict
from statistics import fmean

import torch
from harness import checks
from torch import Tensor

from ways.way import Tensors, Way, hook_activations


class _Appending(Way):
    def start(self) -> None:
        self._file = open(self.folder / "results", "wb")  # noqa: SIM115
        self._offsets: list[int] = []

    def append(self, results: object) -> None:
        self._offsets.append(self._file.tell())
        pickle.dump(results, self._file)

    def flush(self) -> None:
        self._file.flush()

    def load(self, number: int):
        with open(self._file.name, "rb") as file:
            file.seek(self._offsets[number])
            return pickle.load(file)

    def close(self) -> None:
        self._file.close()


class _Statistics(_Appending):
    """Five statistics of the leaf modules' outputs, of the parameters, and of their gradients."""

    def check(self, number: int, expected: Tensors) -> None:
        stored, leaves = self.load(number), self.trainer.leaves()
        for name, tensor in expected.items():
            kind, _, path = name.partition("/")
            if kind in ("param", "grad") or path in leaves:
                # Its single-precision norm of two million values can be a few thousandths off.
                checks.check_statistics(name, self.read(stored, kind, path), tensor, 1e-2)

    def read(self, stored: dict, kind: str, path: str) -> dict[str, float]:
        raise NotImplementedError


class NvidiaInspect(_Statistics):
    """It has no hooks of its own. Its file logger would be slower, and keeps four decimals."""

    label = "`nvdlfw-inspect`"
    packages = ("nvdlfw_inspect",)

    def start(self) -> None:
        from nvdlfw_inspect import api
        from nvdlfw_inspect.logging import BaseLogger

        super().start()
        values = self._values = defaultdict(list)

        class Collector(BaseLogger):
            def log_scalar(self, name: str, value: Tensor, iteration: int) -> None:
                values[name].append(value.item())

        feature = {
            "enabled": True,
            "freq": 1,
            "stats": ["min", "max", "mean", "std", "l2_norm"],
            "tensors": ["act", "act_grad", "param", "grad"],
        }
        section = {"enabled": True, "layers": {"layer_name_regex_pattern": ".*"}}
        config = self.folder / "config.yaml"
        config.write_text(json.dumps({"all": section | {"LogTensorStats": feature}}))
        api.initialize(str(config), statistics_logger=Collector(), log_dir=str(self.folder))
        self._api, self._log = api, api.log_tensor_stats
        self._parameters = dict(self.trainer.model.named_parameters())
        hook_activations(self.trainer, lambda name, tensor: self._take(*name.split("/"), tensor))
        self.trainer.optimizer.register_step_pre_hook(self._take_parameters)

    def _take(self, kind: str, path: str, tensor: Tensor) -> None:
        self._log(path, tensor_name=kind, tensor=tensor.detach(), skip_reduction=True)

    def _take_parameters(self, *_: object) -> None:
        for path, parameter in self._parameters.items():
            self._take("param", path, parameter)
            self._take("grad", path, parameter.grad)

    def step(self, number: int) -> None:
        self.trainer.step(number)
        self._api.step()
        self.append(self._values)
        self._values.clear()

    def read(self, stored: dict, kind: str, path: str) -> dict[str, float]:
        merges = {"min": min, "max": max, "mean": fmean}
        found = {key: merge(stored[f"{path}_{kind}_{key}"]) for key, merge in merges.items()}
        return found | {"l2": math.hypot(*stored[f"{path}_{kind}_l2_norm"])}

    def close(self) -> None:
        super().close()
        self._api.end_debug()


class ModuleMonitor(_Statistics):
    """It takes no gradients of outputs by itself, so hooks hand it those and the outputs alike."""

    label = "`torch-module-monitor`"
    packages = ("torch_module_monitor",)
    _METRICS = (
        ("min", torch.min, torch.min),
        ("max", torch.max, torch.max),
        ("mean", torch.mean, torch.mean),
        ("std", torch.std, torch.mean),
        ("l2", torch.linalg.vector_norm, torch.linalg.vector_norm),
    )

    def start(self) -> None:
        from torch_module_monitor import ModuleMonitor

        super().start()
        monitor = self._monitor = ModuleMonitor(lambda step: True)
        monitor.set_module(self.trainer.model)
        monitor.activation_hooks.remove_all_hooks()
        for key, metric, merge in self._METRICS:
            monitor.add_activation_metric(key, metric, ".*", lambda calls, f=merge: f(calls).item())
            monitor.add_parameter_metric(key, metric)
            monitor.add_gradient_metric(key, metric)
        hook_activations(self.trainer, monitor.monitor_activations)
        self.trainer.optimizer.register_step_pre_hook(self._take_parameters)

    @torch.no_grad()
    def _take_parameters(self, *_: object) -> None:
        self._monitor.monitor_parameters()
        self._monitor.monitor_gradients()

    def step(self, number: int) -> None:
        self._monitor.begin_step(number)
        self.trainer.step(number)
        self._monitor.end_step()
        self.append(self._monitor.get_step_metrics())

    def read(self, stored: dict, kind: str, path: str) -> dict[str, float]:
        prefix = {"param": "parameter", "grad": "gradient"}.get(kind, f"activation/{kind}")
        return {key: stored[f"{prefix}/{path}/{key}"] for key in ("min", "max", "mean", "l2")}


class DebugModeHashes(_Appending):
    """It cannot choose tensors: it hashes what every operator returns, here up to the update."""

    packages = ("torch.utils._debug_mode",)

    def __init__(self, function: str) -> None:
        self._function = function
        self.label = f"`DebugMode`, `{function}` of every operator's result"

    def step(self, number: int) -> None:
        from torch.utils._debug_mode import DebugMode

        self.trainer.optimizer.zero_grad()
        with (
            DebugMode(record_output=False, record_profiler_context=False) as mode,
            DebugMode.log_tensor_hashes(self._function),
        ):
            self.trainer.backward(number)
        self.trainer.optimizer.step()
        self.append([call.log["hash"] for call in mode.operators if call.log])

    def check(self, number: int, expected: Tensors) -> None:
        from torch.utils._debug_mode import hash_tensor_fn, norm_hash_fn

        function, stored = {"norm": norm_hash_fn, "hash_tensor": hash_tensor_fn}, self.load(number)
        for name, tensor in expected.items():
            found = function[self._function](tensor, use_scalar=True) in stored
            checks.require(found, f"the hash of {name} is missing")
