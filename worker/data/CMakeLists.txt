find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(ZLIB REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)

gradsync_library(data SOURCES *.cc
  DEPS gradsync_core absl::cleanup JPEG::JPEG PNG::PNG ZLIB::ZLIB ${XXHASH_LIBRARY})

# -O2 leaves the loops over pixels scalar.
target_compile_options(gradsync_data PRIVATE $<$<CONFIG:Release>:-O3>)
