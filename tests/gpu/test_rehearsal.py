"""`./dev gpu-check` on the CPU, which covers the GPU paths as far as that can be done."""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from gpus import load_nvrtc

ROOT = Path(__file__).parents[2]


def test_the_rehearsal_passes_every_check(tmp_path):
    command = [sys.executable, ROOT / "tests/gpu/check.py", "--rehearse"]
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"\b19 of 19 passed .* no GPU was checked", result.stdout), result.stdout
    assert len(list(tmp_path.glob("tensortap/kernels-*-sm_90"))) == 1


def test_without_a_gpu_the_check_fails_and_says_why():
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "PYTHON": sys.executable}
    result = subprocess.run(
        [ROOT / "dev", "gpu-check"], env=environment, capture_output=True, text=True, check=False
    )
    assert (result.returncode, "sees no GPU" in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize("architecture", [80, 90, 100])
def test_the_kernels_compile_without_spills(architecture):
    nvrtc, program, size = load_nvrtc(), ctypes.c_void_p(), ctypes.c_size_t()
    source = b'#include "platform.cuh"\n#include "kernels.cuh"\n'
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"test.cu", 0, None, None) == 0
    options = [
        f"--gpu-architecture=sm_{architecture}",
        f"--include-path={ROOT}/capture/src/gpu/kernels",
        *("--std=c++17", "--ptxas-options=-v", "--no-cache"),
    ]
    given = (ctypes.c_char_p * len(options))(*map(str.encode, options))
    result = nvrtc.nvrtcCompileProgram(program, len(options), given)
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    assert result == 0, log.value.decode()
    frames = re.findall(rb"(\d+) bytes stack frame, (\d+) bytes spill stores", log.value)
    assert frames == [(b"0", b"0")] * 2, log.value.decode()
