"""A training step's time and peak memory under each way to capture it, against no capture."""

import shutil
import statistics
import time
from contextlib import contextmanager, nullcontext
from functools import partial

import decoders
import torch
from torch.nn import functional

import tensortap as tt
from tensortap._capture.recording import active_recording
from tensortap._torch.sites import sites_of

_CONFIG = {"ring.size": "32MiB", "store.min_free": 0}
#: Of GPT-2's step, without compiling.
_TARGETS = {"every block's output and gradient": 1.01, "the defaults": 1.15}


class _Bench:
    def __init__(self, gpu, path, name):
        self.gpu, self.path = gpu, path
        self.warm_up, self.turns, self.steps = (3, 3, 8) if gpu.is_real else (1, 1, 1)
        self.model, self.inputs, self.targets = decoders.build(name, gpu)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-5, fused=True)

    def backward(self):
        logits = self.model(self.inputs)
        functional.cross_entropy(logits.flatten(0, 1).float(), self.targets.flatten()).backward()

    def eager(self):
        self.optimizer.zero_grad()
        self.backward()

    def graphed(self):
        """Forward and backward as one graph, with the hooks that the model has now."""
        cuda = self.gpu.cuda
        side, graph = cuda.Stream(), cuda.CUDAGraph()
        side.wait_stream(cuda.current_stream())
        with cuda.stream(side):
            self.eager()
        cuda.current_stream().wait_stream(side)
        self.optimizer.zero_grad()
        with cuda.graph(graph):
            self.backward()
        return graph.replay

    def compile(self):
        """Block by block, which takes seconds where the whole model would take minutes."""
        for block in self.model.h:
            block.compile(backend="inductor" if self.gpu.is_real else "eager")

    def measure(self, way, in_graph):
        """The median step in seconds, and the peak of PyTorch's memory in bytes."""
        if self.gpu.is_real:
            torch.cuda.reset_peak_memory_stats()
        with way() as around_step:
            run, times = self.graphed() if in_graph else self.eager, []
            for turn in range(1 + self.turns):
                self.gpu.cuda.synchronize()
                began = time.perf_counter()
                for _ in range(self.steps if turn else self.warm_up):
                    with around_step():
                        run()
                        self.optimizer.step()
                self.gpu.cuda.synchronize()
                times.append((time.perf_counter() - began) / self.steps)
        peak = torch.cuda.max_memory_allocated() if self.gpu.is_real else 0
        return statistics.median(times[1:]), peak

    @contextmanager
    def recorded(self, listeners):
        with tt.Recorder(self.path, listeners, config=_CONFIG) as recorder:
            recorder.attach(self.model, self.optimizer)
            yield recorder.step
        run = tt.Reader(self.path)
        assert run.status().dropped == 0, run.status()
        steps = self.warm_up + self.turns * self.steps
        assert len(run.steps("act_grad/h.0")) == steps, "steps are missing"
        shutil.rmtree(self.path)

    @contextmanager
    def hooked(self):
        """Torch ops in plain hooks, on what the defaults take. They store nothing."""

        def hook(module, args, output):
            _six_statistics(output)
            output.register_hook(_six_statistics)

        def of_parameters(*_):
            for parameter in self.model.parameters():
                _six_statistics(parameter)
                _six_statistics(parameter.grad)

        handles = [module.register_forward_hook(hook) for module in self.model.modules()]
        handles.append(self.optimizer.register_step_pre_hook(of_parameters))
        yield nullcontext
        for handle in handles:
            handle.remove()

    def ways(self):
        blocks = [f"act*/h.{block}" for block in range(len(self.model.h))]
        return {
            "no capture": partial(nullcontext, nullcontext),
            "every block's output and gradient": partial(self.recorded, [tt.StatsListener(blocks)]),
            "the defaults": partial(self.recorded, []),
            "beside: six Torch ops in hooks": self.hooked,
        }


@torch.compiler.disable
def _six_statistics(tensor):
    """One NaN spoils five of them."""
    tensor = tensor.detach()
    spread = torch.std_mean(tensor, correction=0)
    torch.stack([*tensor.aminmax(), *spread, tensor.norm(), tensor.isnan().sum()])


def _print_rows(bench, name, how, deadline):
    print(f"\n{name}, {how}")
    plain = None
    for label, way in bench.ways().items():
        if time.monotonic() > deadline:
            print(f"  {label:36}not timed: the five minutes are up")
            continue
        seconds, peak = bench.measure(way, how == "under a CUDA graph")
        plain = plain or seconds
        row = (
            f"  {label:36}{1000 * seconds:8.1f} ms {seconds / plain:7.3f}x {peak / 2**30:6.2f} GiB"
        )
        if bench.gpu.is_real and (name, how) == ("GPT-2", "eager") and label in _TARGETS:
            met = seconds / plain <= _TARGETS[label]
            row += f"  the target of {_TARGETS[label]}x is {'met' if met else 'missed'}"
        print(row)


def of_training(gpu, folder, hows, deadline):
    """A missed target is reported, and fails nothing."""
    for name in decoders.NAMES:
        bench = _Bench(gpu, folder / "timed", name)
        for how in hows:
            if how == "compiled":
                bench.compile()
            _print_rows(bench, name, how, deadline)
    if not gpu.is_real:
        print("These times say nothing about a GPU.")


def host_time(gpu, folder):
    """Of a hook's call for one tensor, until its record is in the ring."""
    tensor, calls = torch.randn(64, device=gpu.place), 2000
    with tt.Recorder(folder / "host", config=_CONFIG) as recorder, recorder.step(0):
        site = sites_of(active_recording()).get("act/x")
        site.take(tensor, 0, False)
        recorder.flush()
        with nullcontext() if gpu.is_real else gpu.without_computing():
            began = time.thread_time()
            for call in range(1, calls + 1):
                site.take(tensor, call, False)
            seconds = (time.thread_time() - began) / calls
    assert tt.Reader(folder / "host").status().stored == calls + 1
    print(f"\nA tensor takes the host {1e6 * seconds:.1f} us, with the driver's calls.")


def bandwidth(gpu, folder):
    """The kernel on 1 GiB of bfloat16, beside the fastest that PyTorch reads as many bytes."""
    tensor = torch.randn(1 << (29 if gpu.is_real else 12), device=gpu.place, dtype=torch.bfloat16)

    def bytes_per_second(read):
        read()
        gpu.cuda.synchronize()
        began = time.perf_counter()
        for _ in range(20):
            read()
        gpu.cuda.synchronize()
        return 20 * tensor.nbytes / (time.perf_counter() - began)

    card = max(map(bytes_per_second, (tensor.sum, tensor.view(torch.float32).sum)))
    with tt.Recorder(folder / "bandwidth", config=_CONFIG) as recorder, recorder.step(0):
        ours = bytes_per_second(lambda: tt.tap("x", tensor))
    assert tt.Reader(folder / "bandwidth").stats("act/x", 0).count == 21 * tensor.numel()
    print(f"\nThe kernel reads {ours / 1e9:.0f} GB/s: {ours / card:.2f} of what torch.sum does.")
