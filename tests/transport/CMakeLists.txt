gradsync_test(transport_test SOURCES *_test.cc DEPS gradsync_grpc_messenger)
