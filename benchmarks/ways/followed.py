"""tensortap while another process, on the writer's core, reads every record as it comes."""

import subprocess
import sys

from harness import checks, machine

from ways import tapped

# It says "ready", and then the number of each step that it has read in full.
_FOLLOW = """
import sys, tensortap
records = tensortap.Reader(sys.argv[1]).follow()
print("ready", flush=True)
for count, record in enumerate(records, 1):
    if count % int(sys.argv[2]) == 0:
        print(record.step, flush=True)
"""


class _Followed:
    def start(self) -> None:
        super().start()
        command = [sys.executable, "-c", _FOLLOW, self.path, str(len(self.names()))]
        with machine.other_core():
            self._follower = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self._expect("ready")

    def run(self, steps: range) -> float:
        seconds = super().run(steps)
        for number in steps:  # so that it never runs beside the baseline
            self._expect(str(number))
        return seconds

    def _expect(self, word: str) -> None:
        line = self._follower.stdout.readline().strip()
        checks.require(line == word, f"the follower said {line!r}, not {word!r}")

    def close(self) -> None:
        super().close()
        self._follower.communicate()


class FollowedWhole(_Followed, tapped.Whole):
    pass


class FollowedStatistics(_Followed, tapped.Statistics):
    pass
