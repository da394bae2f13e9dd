find_library(NL_LIBRARY nl-3 REQUIRED)
find_path(NL_INCLUDE_DIR netlink/netlink.h PATH_SUFFIXES libnl3 REQUIRED)

gradsync_library(cluster SOURCES *.cc DEPS gradsync_worker utf8_range::utf8_validity ${NL_LIBRARY})
set_source_files_properties(netlink.cc PROPERTIES COMPILE_OPTIONS -isystem${NL_INCLUDE_DIR})
set_property(SOURCE programs.cc PROPERTY COMPILE_DEFINITIONS
  GRADSYNC_HAS_MODELS=$<IF:$<BOOL:${GRADSYNC_MODELS}>,true,false>
  GRADSYNC_TORCH_HAS_CUDA=$<IF:$<BOOL:${GRADSYNC_CUDA}>,true,false>)
