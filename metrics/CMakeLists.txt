find_package(prometheus-cpp CONFIG REQUIRED)

gradsync_library(metrics SOURCES *.cc DEPS gradsync_compare prometheus-cpp::pull)
