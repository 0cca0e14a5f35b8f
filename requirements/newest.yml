# The newest Python that the package is tested on, for ./dev wheel-test.
name: tensortap-newest
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  - cxx-compiler # for torch.compile
  - pip
