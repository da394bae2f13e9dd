find_library(NL_LIBRARY nl-3 REQUIRED)
find_path(NL_INCLUDE_DIR netlink/netlink.h PATH_SUFFIXES libnl3 REQUIRED)

gradsync_library(cluster SOURCES *.cc DEPS gradsync_worker utf8_range::utf8_validity ${NL_LIBRARY})
set_source_files_properties(netlink.cc PROPERTIES COMPILE_OPTIONS -isystem${NL_INCLUDE_DIR})
set_property(SOURCE programs.cc PROPERTY COMPILE_DEFINITIONS
  GRADSYNC_HAS_MODELS=$<IF:$<BOOL:${GRADSYNC_MODELS}>,true,false>
  GRADSYNC_TORCH_HAS_CUDA=$<IF:$<BOOL:${GRADSYNC_CUDA}>,true,false>)

# What mpirun preloads. It goes into a program that is not ours, so without any sanitizer.
add_library(loopback_preload MODULE preload/loopback.cc)
target_include_directories(loopback_preload PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(loopback_preload PRIVATE -fno-sanitize=all)
target_link_options(loopback_preload PRIVATE -fno-sanitize=all -s)
set_target_properties(loopback_preload
  PROPERTIES SKIP_BUILD_RPATH ON DISABLE_PRECOMPILE_HEADERS ON)
if(SKBUILD)
  # conda's compiler adds its own folder, which packaging/bundle.py cannot reach once this is embedded.
  add_custom_command(TARGET loopback_preload POST_BUILD
    COMMAND patchelf --remove-rpath $<TARGET_FILE:loopback_preload>)
endif()
# A library of its own, so that nothing else waits for that one to be linked.
set(preload ${CMAKE_CURRENT_BINARY_DIR}/libloopback_preload.so)
gradsync_library(embedded_preload SOURCES preload/embedded.cc)
set_source_files_properties(preload/embedded.cc PROPERTIES OBJECT_DEPENDS ${preload}
  COMPILE_DEFINITIONS GRADSYNC_PRELOAD="${preload}" SKIP_PRECOMPILE_HEADERS ON)
add_dependencies(gradsync_embedded_preload loopback_preload)
target_link_libraries(gradsync_cluster PRIVATE gradsync_embedded_preload)
