# What `cmake --install` puts under a prefix, and scikit-build-core into a wheel. Profiles and the
# report's assets are compiled in.

set(programs gradsync)
if(GRADSYNC_MODELS)
  list(APPEND programs gradsync-torch)
endif()
if(GRADSYNC_PYTHON)
  set(extension _native)
endif()

# Shared libraries are looked for where they were at the build. To change an RPATH while installing,
# CMake would pad it with empty entries, which the loader takes for the current folder.
set_target_properties(${programs} gradsync_shared ${extension}
  PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)

if(SKBUILD)
  # A wheel also finds those of the environment that it is installed in, from bin and from
  # lib/python3.13/site-packages/gradsync.
  set_target_properties(${programs} PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
  set_target_properties(_native PROPERTIES INSTALL_RPATH "$ORIGIN/../../..")
  install(TARGETS ${programs} DESTINATION ${SKBUILD_SCRIPTS_DIR})
  install(TARGETS _native DESTINATION gradsync)
  return()
endif()

install(TARGETS ${programs} DESTINATION bin)
if(GRADSYNC_PYTHON)
  install(TARGETS _native DESTINATION lib/gradsync/python/gradsync)
  install(DIRECTORY python/gradsync DESTINATION lib/gradsync/python PATTERN __pycache__ EXCLUDE)
endif()

# The library needs the C++ runtime that it was built with, which lies beside Abseil.
get_target_property(abseil absl::status LOCATION)
cmake_path(GET abseil PARENT_PATH dependencies)
target_link_directories(gradsync_shared INTERFACE $<INSTALL_INTERFACE:${dependencies}>)

include(CMakePackageConfigHelpers)
set(package lib/cmake/gradsync)
install(TARGETS gradsync_shared EXPORT gradsync-targets DESTINATION lib)
install(DIRECTORY include/gradsync DESTINATION include)
install(EXPORT gradsync-targets NAMESPACE gradsync:: DESTINATION ${package})
file(CONFIGURE OUTPUT gradsync-config.cmake @ONLY CONTENT [[
include(CMakeFindDependencyMacro)
find_dependency(absl @absl_VERSION@ CONFIG HINTS "@absl_DIR@")
include("${CMAKE_CURRENT_LIST_DIR}/gradsync-targets.cmake")
]])
write_basic_package_version_file(gradsync-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/gradsync-config.cmake
  ${PROJECT_BINARY_DIR}/gradsync-config-version.cmake DESTINATION ${package})
