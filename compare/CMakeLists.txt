gradsync_library(compare SOURCES *.cc DEPS gradsync_cluster utf8_range::utf8_validity)
target_compile_definitions(gradsync_compare PRIVATE GRADSYNC_GRPC_VERSION="${gRPC_VERSION}")
