gradsync_test(graph_test SOURCES *_test.cc DEPS gradsync_graph)
