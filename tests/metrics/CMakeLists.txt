gradsync_test(metrics_test SOURCES *_test.cc DEPS gradsync_metrics gradsync_request)
