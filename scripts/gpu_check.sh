# The check of the GPU paths. Sourced by ./dev.

# A GPU machine may have no network, so this builds nothing there: it unpacks a wheel beside that
# machine's own PyTorch. A rehearsal uses the development build, and its stand-in for the driver.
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
  if [[ $rehearse ]]; then
    [[ -z $wheel ]] || die "--rehearse checks the development build, so leave out --wheel."
    install_for_tests
    enter_environment
    build tensortap_python cuda_stand_in
    exec python "$root/tests/gpu/check.py" "${options[@]}"
  fi

  "$python" -c 'import importlib.util as u; exit(not u.find_spec("torch"))' ||
    die "$python has no PyTorch. Set PYTHON to one that sees a GPU, or add --rehearse."
  "$python" -c 'import torch; exit(not torch.cuda.is_available())' ||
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
