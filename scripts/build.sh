# The build trees, one for each preset in CMakePresets.json. Sourced by ./dev.

# configure PRESET [OPTION...]: makes the tree, or changes the options that differ in it.
configure() {
  local preset=$1 tree=$builds/$1 option options=()
  shift
  for option in "$@"; do
    grep -qsxE -- "${option%%=*}(:[A-Z]+)?=${option#*=}" "$tree/CMakeCache.txt" ||
      options+=("-D$option")
  done
  if [[ ! -f $tree/build.ninja || $root/CMakePresets.json -nt $tree/build.ninja ]]; then
    options=(--preset "$preset" -DCMAKE_CXX_COMPILER_LAUNCHER=ccache
      "-DPython_EXECUTABLE=$prefix/bin/python" "${@/#/-D}")
    [[ $way == conda ]] && options+=("-DCMAKE_PREFIX_PATH=$prefix")
  fi
  ((${#options[@]})) || return 0
  cmake -S "$root" -B "$tree" --log-level=WARNING -Wno-unused-cli "${options[@]}" >&2
}

# make_targets PRESET [TARGET...]
make_targets() { ninja -C "$builds/$1" -j "$jobs" "${@:2}" >&2; }

# The tests, LibTorch's targets and the benchmarks join the tree once one of them is named.
build() {
  local options=()
  if [[ $* == *@(_tests|pattern_trainer|torch)* ]]; then
    install_for_tests
    options+=(TENSORTAP_TESTS=ON)
  fi
  [[ $* == *torch* ]] && options+=(TENSORTAP_TORCH=ON)
  [[ $* == *bench* ]] && options+=(TENSORTAP_TORCH=ON TENSORTAP_BENCHMARKS=ON)
  configure dev "${options[@]}"
  make_targets dev "$@"
}
