# The fuzz targets under libFuzzer, which needs Clang. Only the code under test is compiled again;
# the rest comes from the release build's libraries. `./dev fuzz` builds both.
cmake_minimum_required(VERSION 3.25)

# GCC's standard library and sysroot, with which those libraries were built.
set(environment $ENV{CONDA_PREFIX})
file(GLOB CMAKE_SYSROOT ${environment}/*-conda-linux-gnu/sysroot)
set(CMAKE_CXX_FLAGS_INIT "--no-default-config --gcc-toolchain=${environment}")
set(CMAKE_PREFIX_PATH ${environment})
project(gradsync_fuzz LANGUAGES CXX)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../../..)
set(release ${root}/build)

set(under_test
  job/*.cc job/workloads/*.cc
  cluster/hostfile.cc base/rate.cc cluster/slurm.cc
  base/address.cc base/interfaces.cc control/job_state*.cc control/stall.cc
  control/tracker/spanning_tree.cc control/tracker/tracker_state.cc control/tracker/neighbours.cc
  core/buffer_pool.cc core/chunk.cc core/kernels.cc base/text_file.cc
  ps/shard.cc ps/update_rule.cc ps/weight_shard.cc ps/wire.cc
  transport/frame_reader.cc
  worker/checkpoint/*.cc data/checksummed_file.cc data/files.cc data/safetensors.cc
  data/images/*.cc
  data/graph/csv.cc data/graph/graph.cc data/graph/numbered_headers.cc data/graph/ogb.cc)
list(TRANSFORM under_test PREPEND ${root}/)
file(GLOB under_test CONFIGURE_DEPENDS ${under_test})

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
find_program(CMAKE_CXX_COMPILER_LAUNCHER ccache)
foreach(package absl Protobuf gRPC hwy yaml-cpp)
  find_package(${package} CONFIG REQUIRED)
endforeach()

# As in the top CMakeLists.txt. Since version 18, Clang mangles some templates unlike GCC.
add_compile_definitions(NDEBUG NDEBUG_SANITIZER _GLIBCXX_ASSERTIONS)
add_compile_options(-O1 -g1 -fno-omit-frame-pointer -fclang-abi-compat=17
  -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
# The release build's objects hold several files each, and so define the code under test again.
add_link_options(-fsanitize=fuzzer,address,undefined LINKER:--as-needed,--allow-multiple-definition)
include_directories(${root} ${root}/include)
include_directories(SYSTEM ${release}/generated ${environment}/include)
link_directories(${environment}/lib)

add_library(instrumented OBJECT ${under_test} ../fuzz.cc ../libfuzzer_main.cc)
target_link_libraries(instrumented PUBLIC gRPC::grpc++ hwy::hwy protobuf::libprotobuf
  utf8_range::utf8_validity yaml-cpp::yaml-cpp crypto jpeg metis dl nl-3 png prometheus-cpp-core
  prometheus-cpp-pull xxhash z)

file(GLOB libraries ${release}/*/libgradsync_*.a)

file(GLOB sources CONFIGURE_DEPENDS ../*_fuzz.cc)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM program)
  add_executable(${program} ${source})
  target_link_libraries(${program} PRIVATE "$<LINK_GROUP:RESCAN,${libraries}>" instrumented)
endforeach()
