# What builds the wheel for Python 3.10. The compiler and the libraries are environment.yml's.
name: gradsync-python-3.10
channels:
  - conda-forge
  - nodefaults
dependencies:
  - nanobind=2.12
  - pip=26
  - pyelftools=0.32
  - python=3.10
  - scikit-build-core=1.1
