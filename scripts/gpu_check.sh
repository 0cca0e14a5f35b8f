# The check of the GPU paths. Sourced by ./dev.

# Triton's interpreter runs the kernel on the CPU.
provide_triton() {
  python -c 'import importlib.util as u; exit(not u.find_spec("triton"))' ||
    once "$root/.dev/triton.txt" "$root/requirements/triton.txt" \
      python -m pip install --quiet --root-user-action ignore --no-deps --no-compile --upgrade \
      --target "$root/.dev/triton" --requirement "$root/requirements/triton.txt" >&2
}

# A GPU machine may have no network, so this builds nothing there: it unpacks a wheel beside that
# machine's own PyTorch. A rehearsal without a wheel uses the development build.
gpu_check() {
  local wheel='' rehearse='' options=() python=${PYTHON:-python3} candidate
  while (($#)); do
    case $1 in
      --wheel) wheel=${2:-}; [[ -f $wheel ]] || die "--wheel needs a file, as in dist/."; shift ;;
      --rehearse) rehearse=yes; options+=("$1") ;;
      *) options+=("$1") ;;
    esac
    shift
  done
  if [[ $rehearse && -z $wheel ]]; then
    enter_environment
    provide_triton
    build tensortap_python
    exec python "$root/tests/gpu/check.py" "${options[@]}"
  fi

  "$python" -c 'import importlib.util as u; exit(not u.find_spec("torch"))' ||
    die "$python has no PyTorch. Set PYTHON to one that sees a GPU, or add --rehearse."
  [[ $rehearse ]] || "$python" -c 'import torch; exit(not torch.cuda.is_available())' ||
    die "the PyTorch of $python sees no GPU, so nothing was checked. --rehearse runs on the CPU."
  if [[ -z $wheel ]]; then
    for candidate in "$root"/dist/tensortap-*.whl; do
      if [[ $candidate -nt $wheel ]]; then wheel=$candidate; fi
    done
    [[ $wheel ]] || die "dist/ has no wheel. Run ./dev wheel where there is a network, and bring it."
  fi
  unpacked=$(mktemp -d)
  trap 'rm -rf "$unpacked"' EXIT
  say "Checking $wheel"
  "$python" -m pip install --quiet --no-index --no-deps --no-compile --disable-pip-version-check \
    --target "$unpacked" "$wheel" >&2
  PYTHONPATH=$unpacked${PYTHONPATH:+:$PYTHONPATH} "$python" "$root/tests/gpu/check.py" "${options[@]}"
}
