# What ./dev installs in .dev/conda to build and run the package. requirements/ has the rest.
name: tensortap
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Build tools
  - ccache=4.14
  - cmake=4.4
  - cxx-compiler=2.0
  - gxx=15.3
  - ninja=1.13
  - pkg-config=0.29
  # Libraries
  - cli11=2.7
  - fmt=12.1
  - hdf5=2.2
  - libboost-headers=1.91
  - libhwy=1.4
  - libtorch=2.13.0
  - libutf8proc=2.11
  - nlohmann_json=3.12
  - xxhash=0.8
  - yaml-cpp=0.8
  - zlib=1.3
  - zstd=1.5
  # Python packages that link the libraries above, or NumPy
  - python=3.12
  - ml_dtypes=0.5
  - numpy=2.5
  - pip=26.2
  - pytorch-cpu=2.13.0
