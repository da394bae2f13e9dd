# These run the real programs.
gradsync_library(end_to_end SOURCES program.cc DEPS gradsync_cluster GTest::gmock)
target_compile_options(gradsync_end_to_end PRIVATE -O0)
target_compile_definitions(gradsync_end_to_end
  PUBLIC GRADSYNC_PROGRAM="$<TARGET_FILE:gradsync>" GRADSYNC_MPIRUN="${MPIEXEC_EXECUTABLE}"
         GRADSYNC_ODD_RANK="$<TARGET_FILE:odd_rank>"
         GRADSYNC_WITHOUT_PTRACE="$<TARGET_FILE:without_ptrace>")
add_dependencies(gradsync_end_to_end gradsync odd_rank without_ptrace)

add_executable(odd_rank odd_rank.cc)
target_link_libraries(odd_rank PRIVATE gradsync_runtime)
add_executable(without_ptrace without_ptrace.cc)

set(system container_test.cc lab_test.cc layout_test.cc system_test.cc)
gradsync_test(end_to_end_test SOURCES *_test.cc EXCEPT ${system} DEPS gradsync_end_to_end)
gradsync_test(system_test SOURCES ${system} DEPS gradsync_end_to_end LABEL system)

add_executable(endless_rank endless_rank.cc)
target_link_libraries(endless_rank PRIVATE gradsync_runtime)
target_compile_definitions(end_to_end_test PRIVATE
  GRADSYNC_AVERAGE="$<TARGET_FILE:average>" GRADSYNC_ENDLESS_RANK="$<TARGET_FILE:endless_rank>")
add_dependencies(end_to_end_test average endless_rank)
