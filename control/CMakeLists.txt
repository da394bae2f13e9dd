gradsync_library(control
  SOURCES address.cc coordinator.cc grpc_setup.cc job_state.cc link_watch.cc member.cc stall.cc
  DEPS gradsync_core gradsync_proto)
