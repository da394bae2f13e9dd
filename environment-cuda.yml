# environment.yml with CUDA's PyTorch and NCCL: 4 GB to download. `./dev --cuda` creates it.
# That LibTorch holds gRPC back, and Open MPI holds CUDA at 12. PyTorch's Triton needs CUDA
# 12's tools, which hold GCC at 14.
name: gradsync-cuda
channels:
  - conda-forge
  - nodefaults
dependencies:
  - ccache=4.14
  - cmake=4.4
  - gxx=14.4
  - ninja=1.13
  # The oldest glibc that the programs run on. Unpinned, it would follow the building machine.
  - sysroot_linux-64=2.28
  - cli11=2.7
  - cuda-crt-dev_linux-64=12.9
  - cuda-cudart-dev=12.9
  - cuda-version=12.9
  - gmock=1.17
  - gtest=1.17
  - inja=3.5
  - libabseil=20260107
  - libgrpc=1.80
  - libhwy=1.4
  - libjpeg-turbo=3.2
  - libnl=3.11
  - libpng=1.6
  - libprotobuf=6.33.5
  - libsqlite=3.54
  - libtorch=2.10.0=cuda*
  - metis=5.2.1
  - nccl=2.32
  - nlohmann_json=3.12
  - openmpi=5.0.11
  - prometheus-cpp=1.3
  - xxhash=0.8
  - yaml-cpp=0.8
  - zlib=1.3

  # The Python package, and the scripts that use it.
  - nanobind=2.12
  - numpy=2
  - patchelf=0.19
  - pyelftools=0.32
  - python=3.13
  - pytorch=2.10.0=cuda*
