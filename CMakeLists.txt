cmake_minimum_required(VERSION 3.25)
project(gradsync VERSION 0.1.0 LANGUAGES CXX)

set(GRADSYNC_SANITIZER "" CACHE STRING "For -fsanitize. Only the library and worker/ are built")

option(GRADSYNC_MODELS "Build the built-in models, which need LibTorch" ON)
option(GRADSYNC_PYTHON "Build the Python package" ON)
option(GRADSYNC_CUDA "Use CUDA's LibTorch, and the headers of CUDA and NCCL" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Most of a file's compile time goes into the headers of Abseil and Protocol Buffers, so a target's
# files are compiled as one. Relative paths let ccache serve every checkout.
option(CMAKE_UNITY_BUILD "Compile several files as one" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_UNITY_BUILD_RELOCATABLE ON)

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE_PROGRAM})
endif()

# Abseil's headers must see NDEBUG as its compiled library did, in every build type.
add_compile_definitions(NDEBUG)
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
# GCC spends a tenth of its time collecting garbage, unless it may first use a gigabyte.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=524288>)
add_link_options(LINKER:--as-needed)
if(GRADSYNC_SANITIZER)
  # Keeps Abseil's hash tables laid out as in the uninstrumented library.
  add_compile_definitions(NDEBUG_SANITIZER)
  add_compile_options(-fsanitize=${GRADSYNC_SANITIZER} -fno-sanitize-recover=all
    -fno-omit-frame-pointer)
  # With these checks, GCC cannot compile Abseil's hash tables. A null pointer still crashes.
  add_compile_options(-fno-sanitize=null,nonnull-attribute,returns-nonnull-attribute)
  add_link_options(-fsanitize=${GRADSYNC_SANITIZER})
endif()

# Other packages set this later. Otherwise a second configuration would change the flags of the first.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)

# gradsync loads MPI at run time. Only the tests and a benchmark's peer are built against it.
include(CTest)
if(BUILD_TESTING)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI REQUIRED COMPONENTS CXX)
endif()

if(GRADSYNC_CUDA)
  find_path(CUDA_INCLUDE_DIR cuda_runtime.h REQUIRED
    PATH_SUFFIXES targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include targets/sbsa-linux/include)
  find_path(NCCL_INCLUDE_DIR nccl.h REQUIRED)
  include_directories(SYSTEM ${CUDA_INCLUDE_DIR} ${NCCL_INCLUDE_DIR})
  add_compile_definitions(GRADSYNC_VENDOR_HEADERS)
endif()

include(cmake/targets.cmake)

# A folder depends only on those before it.
set(sanitized_folders proto base core control transport ps allreduce runtime job data worker)
set(all_folders ${sanitized_folders}
  models cluster compare report metrics predict service cli python bench examples)
set(folders ${all_folders})
if(GRADSYNC_SANITIZER)
  set(folders ${sanitized_folders})
endif()
if(NOT GRADSYNC_MODELS)
  list(REMOVE_ITEM folders models)
endif()
if(NOT GRADSYNC_PYTHON)
  list(REMOVE_ITEM folders python)
endif()
foreach(folder IN LISTS folders)
  add_subdirectory(${folder})
endforeach()

if(GRADSYNC_SANITIZER)
  # A sanitizer slows each call, and these make several for every element or message unless they are
  # inlined.
  foreach(library allreduce core data transport)
    target_compile_options(gradsync_${library} PRIVATE -O1)
  endforeach()
else()
  include(cmake/install.cmake)
endif()

if(BUILD_TESTING)
  add_subdirectory(tests)
endif()
