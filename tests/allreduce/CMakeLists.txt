gradsync_test(allreduce_test SOURCES *_test.cc DEPS gradsync_allreduce)
