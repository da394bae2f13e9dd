gradsync_test(base_test SOURCES *_test.cc DEPS gradsync_base)
