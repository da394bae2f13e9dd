add_subdirectory(data)
add_subdirectory(graph)

gradsync_test(worker_test SOURCES *_test.cc DEPS gradsync_worker)
