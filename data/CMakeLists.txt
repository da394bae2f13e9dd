find_package(JPEG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(PNG REQUIRED)
find_package(ZLIB REQUIRED)
find_library(METIS_LIBRARY metis REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)

gradsync_library(data SOURCES *.cc graph/*.cc images/*.cc
  DEPS gradsync_job nlohmann_json::nlohmann_json JPEG::JPEG PNG::PNG ZLIB::ZLIB ${METIS_LIBRARY}
    ${XXHASH_LIBRARY})

# -O2 leaves the loops over pixels scalar.
target_compile_options(gradsync_data PRIVATE $<$<CONFIG:Release>:-O3>)
