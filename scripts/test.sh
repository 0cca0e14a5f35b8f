# The tests and the fuzzers. Sourced by ./dev.

# run_ctest TREE [OPTION...]
run_ctest() {
  ctest --test-dir "$builds/$1" --parallel "$jobs" --output-on-failure --no-tests=error \
    --timeout 600 "${@:2}"
}

# The C++ tests are built once only, with the sanitizers. The other parts test the optimised build.
test_cpp() {
  configure asan
  make_targets asan all_tests
  run_ctest asan --exclude-regex '^packaging_'
}

test_threads() {
  build tensortap_writer_program
  configure tsan
  make_targets tsan ringbuffer_tests threads_tests
  export TENSORTAP_WRITER=$builds/dev/bin/tensortap-writer
  # GCC 12's ThreadSanitizer cannot start under the address randomisation of recent kernels.
  local fixed_addresses=(setarch "$(uname -m)" --addr-no-randomize)
  "${fixed_addresses[@]}" true 2>/dev/null || fixed_addresses=()
  "${fixed_addresses[@]}" ctest --test-dir "$builds/tsan" --output-on-failure --no-tests=error \
    --timeout 600 --tests-regex '^(ringbuffer|threads)$'
}

test_torch() {
  build tensortap_python torch_tests
  run_ctest dev --tests-regex '^(torch$|packaging_)'
}

run_pytest() {
  cd "$root"
  # One thread each, or the workers fight over the cores.
  OMP_NUM_THREADS=1 python -m pytest --quiet --numprocesses "$jobs" --dist worksteal "$@"
}

test_python() {
  # The dashboard's tests drive a real browser.
  if ! command -v chromedriver >/dev/null && grep -qsx ID=debian /etc/os-release; then
    apt_install chromium chromium-driver
  fi
  build tensortap_python pattern_trainer cuda_stand_in
  run_pytest ${CI:+--fail-skips} "$@"
}

# Runs every part even if one fails, so that one run shows all there is to mend.
run_tests() {
  local part parts=(cpp threads torch python) failed=() status
  install_for_tests
  if (($#)); then
    [[ " ${parts[*]} " == *" $1 "* ]] || die "there are no tests '$1'. Choose from: ${parts[*]}."
    [[ $1 == python || $# == 1 ]] || die "only the python tests take arguments."
    "test_$1" "${@:2}"
    return
  fi
  for part in "${parts[@]}"; do
    say "Tests: $part"
    # Not as the left side of ||, where bash would go on after a failed build.
    set +e
    (set -e; "test_$part")
    status=$?
    set -e
    ((status == 0)) || failed+=("$part")
  done
  ((${#failed[@]} == 0)) || { say "Failed: ${failed[*]}"; return 1; }
}

# Each fuzzer's corpus, and any input that breaks it, stay in build/fuzz/corpus.
fuzz() {
  local seconds=${1:-60} clang libraries=() source name
  [[ $seconds =~ ^[1-9][0-9]*$ ]] || die "fuzz takes a number of seconds, not '$seconds'."
  install_for_tests
  if [[ $way == conda ]]; then
    conda_environment "$root/.dev/fuzz" "$root/requirements/fuzz.yml"
    clang=$root/.dev/fuzz/bin/clang++
    libraries=("CMAKE_EXE_LINKER_FLAGS=-Wl,-rpath-link,$prefix/lib")
  else
    apt_install clang-19 libclang-rt-19-dev
    clang=/usr/bin/clang++-19
  fi
  CXX=$clang configure fuzz "${libraries[@]}"
  make_targets fuzz fuzzers
  for source in "$root"/tests/fuzz/*_fuzzer.cpp; do
    name=$(basename "$source" .cpp)
    say "Fuzzing: $name"
    mkdir -p "$builds/fuzz/corpus/$name"
    "$builds/fuzz/bin/$name" -max_total_time="$seconds" -timeout=20 -verbosity=0 \
      -print_final_stats=1 -artifact_prefix="$builds/fuzz/corpus/$name-" "$builds/fuzz/corpus/$name"
  done
}
