# The self-contained wheel. Sourced by ./dev.

# conda-forge's Highway takes two small routines from libgcc_s, one of them newer than a
# manylinux_2_28 system has. It gets a library with just those two, which auditwheel then bundles.
free_highway_from_libgcc() {
  local highway
  highway=$(realpath "$1/lib/libhwy.so")
  gcc -O2 -shared -fPIC -static-libgcc "$root/scripts/highway_routines.c" \
    -Wl,--version-script,"$root/scripts/highway_routines.map",-soname,libhwy_routines.so \
    -o "$1/lib/libhwy_routines.so"
  # Not in place: the file is a hard link into conda's package cache.
  patchelf --replace-needed libgcc_s.so.1 libhwy_routines.so --output "$highway.new" "$highway"
  # auditwheel judges a symbol by the name of its version, whichever library supplies it.
  python "$root/scripts/rename_symbol_version.py" "$highway.new" GCC_12.0.0 HWY_12.0.0
  mv "$highway.new" "$highway"
}

wheel() {
  local environment=$root/.dev/wheel work=$root/build/wheel
  (($# == 0)) || die "wheel takes no arguments."
  conda_environment "$environment" "$root/requirements/wheel.yml"
  export PATH=$environment/bin:$PATH PYTHONNOUSERSITE=1 CMAKE_PREFIX_PATH=$environment
  export CMAKE_BUILD_PARALLEL_LEVEL=$jobs CC=gcc CXX=g++
  # The C++ library is linked in and hidden, so neither the system's nor PyTorch's matters.
  export LDFLAGS="-static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL -Wl,--as-needed"
  export CXXFLAGS=-DFMT_HEADER_ONLY
  unset PYTHONPATH
  free_highway_from_libgcc "$environment"

  say "Building the wheel"
  rm -rf "$work/plain" "$work/repaired"
  python -m pip wheel --quiet --no-build-isolation --no-deps --wheel-dir "$work/plain" \
    --config-settings "build-dir=$work/tree" "$root"
  auditwheel repair --only-plat --plat "manylinux_2_28_$(uname -m)" --wheel-dir "$work/repaired" \
    "$work"/plain/*.whl
  python "$root/scripts/wheel_licences.py" "$environment" "$work"/repaired/*.whl "$root/dist"
}
