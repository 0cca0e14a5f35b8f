# Where ./dev wheel builds: the oldest Python with nanobind's stable ABI, and the oldest glibc.
name: tensortap-wheel
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - sysroot_linux-64=2.28
  - auditwheel=6.6
  - ccache=4.14
  - cmake=4.4
  - cxx-compiler=2.0
  - gxx=15.3
  - nanobind=2.12
  - ninja=1.13
  - patchelf=0.19
  - pip=26.2
  - pkg-config=0.29
  - scikit-build-core=1.1
  - wheel
  - cli11=2.7
  - fmt=12.1
  - libboost-headers=1.91
  - libhwy=1.4
  - libutf8proc=2.11
  - nlohmann_json=3.12
  - xxhash=0.8
  - yaml-cpp-static=0.8 # it throws, so it has to share our hidden libstdc++
  - zlib=1.3
  - zstd=1.5
