gradsync_test(compare_test SOURCES *_test.cc DEPS gradsync_predict gradsync_service)
