"""tensortap from Python, with its default settings."""

from harness import checks, machine

import tensortap as tt
from ways.way import Tensors, Way


class _Tapped(Way):
    label = "tensortap"
    listener_type: type[tt.Listener]

    def listener(self) -> tt.Listener:
        return self.listener_type(self.names())

    def start(self) -> None:
        self.path = self.folder / "run"
        with machine.other_core():
            self.recorder = tt.Recorder(self.path, self.listener())
        self.recorder.attach(self.trainer.model, self.trainer.optimizer)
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
