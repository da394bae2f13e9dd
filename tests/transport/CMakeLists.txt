gradsync_test(transport_test SOURCES boundary_exchange_test.cc tcp_messenger_test.cc
  DEPS gradsync_grpc_messenger)
