find_library(METIS_LIBRARY metis REQUIRED)

gradsync_library(graph
  SOURCES csv.cc graph.cc graph_cache.cc locality.cc ogb.cc part_files.cc partition.cc
          synthetic_graph.cc
  DEPS gradsync_checkpoint ${METIS_LIBRARY})
