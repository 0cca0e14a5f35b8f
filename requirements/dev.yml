# What conda adds for the tests, the examples and the benchmarks.
name: tensortap
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gmock=1.17
  - gtest=1.17
  - h5py=3.16
  - torchvision=0.28 # for timm; its version has to match PyTorch's
