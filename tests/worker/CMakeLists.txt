add_subdirectory(data)

gradsync_test(worker_test SOURCES worker_test.cc DEPS gradsync_worker)
