gradsync_test(compare_test SOURCES *_test.cc DEPS gradsync_report gradsync_request)
