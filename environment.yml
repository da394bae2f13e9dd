# Everything that builds, runs and tests gradsync. `./dev` creates it.
name: gradsync
channels:
  - conda-forge
  - nodefaults
dependencies:
  - ccache=4.14
  - cmake=4.4
  - gxx=15.3
  - ninja=1.13
  # The oldest glibc that the programs run on. Unpinned, it would follow the building machine.
  - sysroot_linux-64=2.28

  - cli11=2.7
  - gmock=1.17
  - gtest=1.17
  - inja=3.5
  - libabseil=20260526
  - libgrpc=1.83.1
  - libhwy=1.4
  - libjpeg-turbo=3.2
  - libnl=3.11
  - libpng=1.6
  - libprotobuf=7.35.1
  # The newest build without ICU that can share an environment with it. ICU would double a wheel.
  - libsqlite=3.53.4=h0c1763c_0
  - libtorch=2.14.1=cpu*
  - metis=5.2.1
  - nlohmann_json=3.12
  - openmpi=5.0.11
  - prometheus-cpp=1.3
  - xxhash=0.8
  - yaml-cpp=0.8
  - zlib=1.3

  # The Python package, and the scripts that use it.
  - nanobind=2.12
  - numpy=2
  - pip=26
  - pytest=9.1
  - pytest-xdist=3
  - python=3.13
  - pytorch=2.14.1=cpu*
  - safetensors=0.7
  - scikit-build-core=1.1

  # Every install of the package uses the first two, and `./dev wheel` the third.
  - patchelf=0.19
  - pyelftools=0.32
  - auditwheel=6.6
