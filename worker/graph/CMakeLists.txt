find_library(METIS_LIBRARY metis REQUIRED)

gradsync_library(graph SOURCES *.cc DEPS gradsync_checkpoint ${METIS_LIBRARY})
