gradsync_test(core_test SOURCES *_test.cc DEPS gradsync_core)
