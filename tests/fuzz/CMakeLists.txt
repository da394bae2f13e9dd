# Here the targets only replay their seeds. libfuzzer/ builds them for `./dev fuzz`.

# libfuzzer_main.cc is among these so that it is compiled and linted with all else.
gradsync_library(fuzz SOURCES fuzz.cc libfuzzer_main.cc replay_main.cc DEPS gradsync_core)
target_compile_options(gradsync_fuzz PRIVATE -O0)
set_target_properties(gradsync_fuzz PROPERTIES UNITY_BUILD OFF)

add_custom_target(fuzz_libraries)
add_dependencies(fuzz_libraries gradsync_cli)

file(GLOB sources CONFIGURE_DEPENDS *_fuzz.cc)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM program)
  string(REPLACE _fuzz "" target ${program})
  add_executable(${program} ${source})
  target_compile_options(${program} PRIVATE -O0)
  target_link_libraries(${program} PRIVATE gradsync_fuzz gradsync_cli)
  add_dependencies(tests ${program})
  file(GLOB seeds CONFIGURE_DEPENDS seeds/${target}/*)
  add_test(NAME FuzzSeeds.${target} COMMAND ${program} ${seeds})
endforeach()
