gradsync_test(ps_test SOURCES ps_test.cc DEPS gradsync_ps)
