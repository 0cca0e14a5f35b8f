"""`./dev gpu-check` on the CPU, which covers the GPU paths as far as that can be done."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_rehearsal_passes_every_check():
    command = [sys.executable, ROOT / "tests/gpu/check.py", "--rehearse"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"\b17 of 17 passed .* no GPU was checked", result.stdout), result.stdout


def test_without_a_gpu_the_check_fails_and_says_why():
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "PYTHON": sys.executable}
    result = subprocess.run(
        [ROOT / "dev", "gpu-check"], env=environment, capture_output=True, text=True, check=False
    )
    assert (result.returncode, "sees no GPU" in result.stderr) == (2, True), result.stderr


def test_the_kernel_compiles_for_a_gpu(tmp_path):
    """The interpreter accepts much that the compiler refuses."""
    script = f"""if True:
        import sys
        sys.path.append({str(ROOT / ".dev" / "triton")!r})
        import triton
        from triton.backends.compiler import GPUTarget
        from tensortap._torch.gpu.summary_kernel import BLOCK, WARPS, kernel

        types = dict(values="*bf16", size="i32", rows="*fp64", block="constexpr")
        source = triton.compiler.ASTSource(kernel, types, dict(block=BLOCK))
        built = triton.compile(source, GPUTarget("cuda", 90, 32), dict(num_warps=WARPS))
        assert built.asm["cubin"] and ".ftz" not in built.asm["ptx"], "denormals would be zeros"
    """
    environment = {**os.environ, "TRITON_CACHE_DIR": str(tmp_path), "TRITON_INTERPRET": "0"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
