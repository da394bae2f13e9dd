# Sets `sources` to the files that match the calling function's SOURCES, and not its EXCEPT.
function(find_sources)
  foreach(keyword SOURCES EXCEPT)
    set(${keyword})
    if(arg_${keyword})
      file(GLOB ${keyword} CONFIGURE_DEPENDS ${arg_${keyword}})
    endif()
  endforeach()
  list(REMOVE_ITEM SOURCES ${EXCEPT})
  set(sources ${SOURCES} PARENT_SCOPE)
endfunction()

# gradsync_library(NAME SOURCES ... [EXCEPT ...] [DEPS ...]) defines the static library gradsync_NAME.
function(gradsync_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;EXCEPT;DEPS")
  find_sources()
  add_library(gradsync_${name} STATIC ${sources})
  target_include_directories(gradsync_${name}
    PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(gradsync_${name} PUBLIC ${arg_DEPS})
endfunction()

# gradsync_test_program(NAME SOURCES ... [EXCEPT ...] [DEPS ...]) defines a GoogleTest program that
# the `tests` target builds. It has GoogleTest's main unless it defines its own.
function(gradsync_test_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;EXCEPT;DEPS")
  find_sources()
  add_executable(${name} ${sources})
  # Test bodies take far longer to optimise than to run.
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name}
    PRIVATE ${arg_DEPS} GTest::gmock GTest::gtest_main)
  add_dependencies(tests ${name})
endfunction()

# gradsync_test(NAME SOURCES ... [EXCEPT ...] [DEPS ...] [LABEL system]) also gives each of its
# cases to CTest.
function(gradsync_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "LABEL" "SOURCES;EXCEPT;DEPS")
  if(NOT arg_LABEL)
    set(arg_LABEL default)
  elseif(GRADSYNC_SANITIZER)
    return()  # Only the release build runs the system tests.
  endif()
  gradsync_test_program(${name} SOURCES ${arg_SOURCES} EXCEPT ${arg_EXCEPT} DEPS ${arg_DEPS})
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
    PROPERTIES LABELS ${arg_LABEL})
endfunction()
