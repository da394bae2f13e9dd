find_package(prometheus-cpp CONFIG REQUIRED)

gradsync_library(metrics
  SOURCES exporter.cc figure_series.cc live_figures.cc live_series.cc metrics.cc series.cc
  DEPS gradsync_compare prometheus-cpp::pull)
