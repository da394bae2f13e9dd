gradsync_test(service_test SOURCES *_test.cc DEPS gradsync_service)
