gradsync_test(predict_test SOURCES *_test.cc DEPS gradsync_predict gradsync_request)
