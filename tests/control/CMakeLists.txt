gradsync_test(control_test SOURCES *_test.cc DEPS gradsync_control)
