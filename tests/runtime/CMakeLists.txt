gradsync_test(runtime_test SOURCES runtime_test.cc stall_test.cc DEPS gradsync_runtime)
