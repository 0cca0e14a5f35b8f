"""Runs torchrun on this machine's loopback interface."""

import os
import socket
import subprocess
import sys


def torchrun(ranks, *arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(
        [*command, *map(str, arguments)], env=environment, text=True, stderr=subprocess.PIPE
    ) as agent:
        try:
            errors = agent.communicate(timeout=280)[1]
        finally:
            agent.terminate()  # which, unlike a kill, ends its workers too
    assert agent.returncode == 0, errors
    assert "CaptureWarning" not in errors, errors
