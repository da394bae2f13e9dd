gradsync_test(runtime_test SOURCES *_test.cc DEPS gradsync_runtime)
