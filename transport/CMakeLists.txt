gradsync_library(transport SOURCES *.cc EXCEPT grpc_messenger.cc
  DEPS gradsync_core ${CMAKE_DL_LIBS})
gradsync_library(grpc_messenger SOURCES grpc_messenger.cc DEPS gradsync_control gradsync_transport)
