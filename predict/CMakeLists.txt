gradsync_library(predict SOURCES *.cc DEPS gradsync_report gradsync_request)
