gradsync_library(allreduce SOURCES *.cc DEPS gradsync_transport)
