gradsync_test(graph_test SOURCES graph_cache_test.cc ogb_test.cc partition_test.cc
  DEPS gradsync_graph)
