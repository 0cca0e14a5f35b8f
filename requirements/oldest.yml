# The oldest versions that the package supports, for ./dev wheel-test.
name: tensortap-oldest
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.10
  - numpy=1.25
  - pytorch-cpu=2.4
  - cxx-compiler # for torch.compile
  - pip
  - setuptools
