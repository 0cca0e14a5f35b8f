# The self-contained wheels, and their test. Sourced by ./dev.

# build_wheel PYTHON: adds the wheel for that interpreter to dist/.
build_wheel() {
  local work=$root/build/wheel
  rm -rf "$work/plain" "$work/repaired"
  "$1" -m pip wheel --quiet --no-build-isolation --no-deps --wheel-dir "$work/plain" \
    --config-settings "build-dir=$work/tree" "$root"
  auditwheel repair --only-plat --plat "manylinux_2_28_$(uname -m)" --wheel-dir "$work/repaired" \
    "$work"/plain/*.whl
  python "$root/scripts/wheel_licences.py" "$CMAKE_PREFIX_PATH" "$work"/repaired/*.whl "$root/dist"
}

# The wheel for 3.12 uses Python's stable ABI, and so serves every later version too.
wheel() {
  local tools=$root/.dev/wheel versions=("$@") version environment
  (($#)) || versions=(3.10 3.11 3.12)
  for version in "${versions[@]}"; do
    [[ $version == 3.1[012] ]] || die "wheels are built for 3.10, 3.11 and 3.12, not '$version'."
  done
  conda_environment "$tools" "$root/requirements/wheel.yml"
  # Every later build of HDF5 brings OpenSSL, with curl or AWS's libraries, to read from S3. This
  # one needs only zlib, but its package does not know that newer ones serve too.
  [[ -f $tools/lib/libhdf5.so ]] || conda_install "$tools" --no-deps hdf5=1.10.5
  export PATH=$tools/bin:$PATH PYTHONNOUSERSITE=1 CMAKE_PREFIX_PATH=$tools
  export CMAKE_BUILD_PARALLEL_LEVEL=$jobs CC=gcc CXX=g++ CMAKE_CXX_COMPILER_LAUNCHER=ccache
  # The C++ library is linked in and hidden, so neither the system's nor PyTorch's matters.
  export LDFLAGS="-static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL -Wl,--as-needed"
  export CXXFLAGS=-DFMT_HEADER_ONLY
  unset PYTHONPATH
  for version in "${versions[@]}"; do
    environment=$tools
    if [[ $version != 3.12 ]]; then
      environment=$tools-$version
      [[ -x $environment/bin/pip ]] ||
        conda_install "$environment" "python=$version" pip nanobind=2.12 scikit-build-core=1.1
    fi
    say "Building the wheel for Python $version"
    build_wheel "$environment/bin/python"
  done
}

# wheel_test oldest|newest [PYTEST ARGUMENTS]: installs a wheel from dist/ beside those versions of
# Python, NumPy and PyTorch. Then it runs the demo outside the checkout, and the Python tests.
wheel_test() {
  local which=${1:-} tag wheels
  case $which in
    oldest) tag=cp310 ;;
    newest) tag=cp312 ;;
    *) die "wheel-test takes oldest or newest." ;;
  esac
  wheels=("$root"/dist/tensortap-*-"$tag"-*.whl)
  [[ -f ${wheels[-1]} ]] || die "dist/ has no $tag wheel. Run ./dev wheel first."
  prefix=$root/.dev/$which
  conda_environment "$prefix" "$root/requirements/$which.yml"
  pip_requirements "$root/requirements/$which.txt"
  pip_install --force-reinstall --no-deps "${wheels[-1]}"
  export PATH=$prefix/bin:$PATH PYTHONNOUSERSITE=1
  unset PYTHONPATH
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  (cd "$scratch" && tensortap demo)
  run_pytest --skip-without-packages "${@:2}" tests/python
}
