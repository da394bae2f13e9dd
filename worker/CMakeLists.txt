add_subdirectory(data)
add_subdirectory(checkpoint)
add_subdirectory(graph)

# The shipped profiles are compiled in, so that the program needs no file beside it.
file(GLOB profiles CONFIGURE_DEPENDS profiles/*.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${profiles})
foreach(profile IN LISTS profiles)
  cmake_path(GET profile STEM name)
  file(READ ${profile} json)
  string(APPEND rows "{\"${name}\", R\"json(${json})json\"},\n")
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/worker/shipped_profiles.inc
  CONTENT "@rows@" @ONLY)

gradsync_library(worker SOURCES *.cc
  DEPS gradsync_checkpoint gradsync_data gradsync_graph gradsync_runtime)
