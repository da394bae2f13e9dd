find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

add_custom_target(tests)

foreach(folder IN LISTS folders)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()
