# The build trees. Sourced by ./dev.

# configure TREE [OPTION...]: makes the tree, or changes the options that differ in it.
configure() {
  local tree=$builds/$1 option options=()
  shift
  for option in "$@"; do
    grep -qsxE -- "${option%%=*}(:[A-Z]+)?=${option#*=}" "$tree/CMakeCache.txt" ||
      options+=("-D$option")
  done
  if [[ ! -f $tree/build.ninja ]]; then
    # As one file a target, the project builds about four times as fast.
    options=(-G Ninja -DCMAKE_UNITY_BUILD=ON -DCMAKE_CXX_COMPILER_LAUNCHER=ccache
      "-DCMAKE_CXX_FLAGS_RELEASE=-O2 -DNDEBUG" "-DPython_EXECUTABLE=$prefix/bin/python" "${@/#/-D}")
    [[ $way == conda ]] && options+=("-DCMAKE_PREFIX_PATH=$prefix")
  fi
  ((${#options[@]})) || return 0
  cmake -S "$root" -B "$tree" --log-level=WARNING -Wno-unused-cli "${options[@]}" >&2
}

# make_targets TREE [TARGET...]
make_targets() { ninja -C "$builds/$1" -j "$jobs" "${@:2}" >&2; }

# LibTorch is slow to compile against, so its targets join the tree once one of them is named.
build() {
  local options=(TENSORTAP_PYTHON=ON TENSORTAP_TESTS=ON)
  [[ $* == *torch* ]] && options+=(TENSORTAP_TORCH=ON)
  [[ $* == *bench* ]] && options+=(TENSORTAP_TORCH=ON TENSORTAP_BENCHMARKS=ON)
  configure dev "${options[@]}"
  make_targets dev "$@"
}
