gradsync_library(worker SOURCES *.cc checkpoint/*.cc DEPS gradsync_data)
