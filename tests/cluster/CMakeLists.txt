gradsync_test(cluster_test SOURCES *_test.cc DEPS gradsync_cluster)
