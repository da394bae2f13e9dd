gradsync_library(ps
  SOURCES lane.cc ps_backend.cc remote_lane.cc shard.cc shard_server.cc wire.cc
  DEPS gradsync_control)
