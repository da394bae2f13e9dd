find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

add_custom_target(tests)

# In every build, so that it is linted.
add_library(tsan_grpc OBJECT tsan/grpc.cc)
target_link_libraries(tsan_grpc PUBLIC absl::synchronization)

if(GRADSYNC_SANITIZER STREQUAL "thread")
  link_libraries(tsan_grpc)
  add_link_options(LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/tsan/exports.map)
  set(folders transport ps runtime contract)
elseif(GRADSYNC_SANITIZER)
  list(APPEND folders contract gpu)
else()
  list(APPEND folders contract gpu end_to_end fuzz)
  add_test(NAME Folders.DependOneWay
    COMMAND python ${CMAKE_CURRENT_SOURCE_DIR}/folders.py ${all_folders})
  set_tests_properties(Folders.DependOneWay PROPERTIES LABELS default)
endif()

foreach(folder IN LISTS folders)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()
