# The compiler for ./dev fuzz. Libraries come from the development environment.
name: tensortap-fuzz
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clangxx=23.1
  - compiler-rt=23.1
  - libgcc-devel_linux-64=15.3 # clang takes the newest GCC that it finds, so these two must match
  - libstdcxx-devel_linux-64=15.3
