add_subdirectory(data)
add_subdirectory(graph)

gradsync_test(worker_test SOURCES checkpoint_test.cc replay_test.cc worker_test.cc
  DEPS gradsync_worker)
