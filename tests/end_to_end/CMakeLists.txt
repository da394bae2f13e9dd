# These run the real programs.
gradsync_library(end_to_end SOURCES program.cc DEPS gradsync_cluster GTest::gmock)
target_compile_options(gradsync_end_to_end PRIVATE -O0)
target_compile_definitions(gradsync_end_to_end
  PUBLIC GRADSYNC_PROGRAM="$<TARGET_FILE:gradsync>" GRADSYNC_MPIRUN="${MPIEXEC_EXECUTABLE}")
add_dependencies(tests gradsync)

gradsync_test(end_to_end_test
  SOURCES fault_test.cc launch_test.cc replay_test.cc resume_test.cc training_test.cc
  DEPS gradsync_end_to_end)
gradsync_test(system_test SOURCES lab_test.cc system_test.cc DEPS gradsync_end_to_end LABEL system)
