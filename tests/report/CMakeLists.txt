gradsync_test(report_test SOURCES *_test.cc DEPS gradsync_predict gradsync_request)
