gradsync_test(worker_test SOURCES *_test.cc DEPS gradsync_request gradsync_worker)
