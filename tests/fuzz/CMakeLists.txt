# Here the targets only replay their seeds. libfuzzer/ builds them for `./dev fuzz`.

file(GLOB sources CONFIGURE_DEPENDS *_fuzz.cc)
# libfuzzer_main.cc is among these so that it is compiled and linted with all else.
add_executable(replay_seeds ${sources} fuzz.cc libfuzzer_main.cc replay_main.cc)
target_compile_options(replay_seeds PRIVATE -O0)
target_link_libraries(replay_seeds PRIVATE gradsync_cli rt)
add_dependencies(tests replay_seeds)

add_custom_target(fuzz_libraries)
add_dependencies(fuzz_libraries gradsync_cli)

foreach(source IN LISTS sources)
  cmake_path(GET source STEM program)
  string(REPLACE _fuzz "" target ${program})
  file(GLOB seeds CONFIGURE_DEPENDS seeds/${target}/*)
  add_test(NAME FuzzSeeds.${target} COMMAND replay_seeds ${target} ${seeds})
endforeach()
