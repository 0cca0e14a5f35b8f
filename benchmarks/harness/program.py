"""Drives one of the C++ contenders, whose end is native/commands.h."""

import subprocess
from typing import Self


class Program:
    def __init__(self, name: str) -> None:
        self._name = name
        pipe = subprocess.PIPE
        self._process = subprocess.Popen([name], stdin=pipe, stdout=pipe, text=True)
        self.pid = self._process.pid

    def send(self, *words: object) -> None:
        escaped = (str(word).replace("\\", "\\\\").replace('"', '\\"') for word in words)
        print(*(f'"{word}"' for word in escaped), file=self._process.stdin, flush=True)

    def reply(self) -> list[float]:
        line = self._process.stdout.readline()
        if not line:
            raise RuntimeError(f"{self._name} ended with status {self._process.wait()}")
        return [float(word) for word in line.split()]

    def ask(self, *words: object) -> list[float]:
        self.send(*words)
        return self.reply()

    def seconds(self, *words: object) -> float:
        [seconds] = self.ask(*words)
        return seconds

    def close(self) -> None:
        if not self._process.stdout.closed:
            self._process.communicate()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
