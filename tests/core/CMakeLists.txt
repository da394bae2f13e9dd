gradsync_test(core_test SOURCES kernels_test.cc plan_test.cc scheduler_test.cc text_file_test.cc
  DEPS gradsync_core)
