gradsync_test(ps_test SOURCES *_test.cc DEPS gradsync_ps)
