"""tensortap from Python, with its default settings."""

from harness import checks, machine

import tensortap as tt
from ways.way import Tensors, Way


class _Tapped(Way):
    label = "tensortap"
    is_ours = True
    listener_type: type[tt.Listener]

    def listener(self) -> tt.Listener:
        return self.listener_type(self.names())

    def record(self) -> tt.Recorder:
        recorder = tt.Recorder(self.path, self.listener())
        recorder.attach(self.trainer.model, self.trainer.optimizer)
        return recorder

    def start(self) -> None:
        self.path = self.folder / "run"
        with machine.other_core():
            self.recorder = self.record()
        self.reader = tt.Reader(self.path)
        self.steps = 0

    def step(self, number: int) -> None:
        with self.recorder.step(number):
            self.trainer.step(number)
        self.steps += 1

    def flush(self) -> None:
        checks.require(self.recorder.flush(), "the writer cannot store")

    def check_all(self) -> None:
        checks.check_complete(self.path, self.steps * len(self.names()))

    def close(self) -> None:
        self.recorder.close()


class Whole(_Tapped):
    listener_type = tt.TensorListener

    def check(self, number: int, expected: Tensors) -> None:
        stored = {name: self.reader.load(name, number).tensor for name in self.reader.names()}
        checks.check_tensors(stored, expected)


class Statistics(_Tapped):
    listener_type = tt.StatsListener

    def check(self, number: int, expected: Tensors) -> None:
        for name, tensor in expected.items():
            checks.check_stored_statistics(self.reader, name, number, tensor)


class Defaults(Statistics):
    label = "`tt.watch`"

    def record(self) -> tt.Recorder:
        return tt.watch(self.trainer.model, self.trainer.optimizer, self.path)

    def step(self, number: int) -> None:
        self.trainer.step(number)
        self.steps += 1

    def check_all(self) -> None:
        checks.check_complete(self.path)
        for name in self.reader.names():
            every = list(self.reader.steps(name)) == list(range(self.steps))
            checks.require(every, f"{name} lacks steps")


class Fingerprints(_Tapped):
    listener_type = tt.FingerprintListener

    def check(self, number: int, expected: Tensors) -> None:
        for name, tensor in expected.items():
            found = self.reader.fingerprint(name, number)
            checks.check_statistics(name, {"l2": found.norm, "count": found.count}, tensor, 1e-5)


class Histograms(_Tapped):
    listener_type = tt.HistogramListener

    def check(self, number: int, expected: Tensors) -> None:
        for name, tensor in expected.items():
            checks.check_stored_histogram(self.reader, name, number, tensor)


class ParameterHistograms(Histograms):
    def names(self) -> list[str]:
        return self.trainer.parameter_names()


class NothingDue(_Tapped):
    """Every tensor is selected, but after the warm-up no step is due."""

    def listener(self) -> tt.Listener:
        return tt.TensorListener(self.names(), every=10**9)

    def check_all(self) -> None:
        checks.check_complete(self.path, len(self.names()))
