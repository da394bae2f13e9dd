gradsync_library(cluster
  SOURCES cores.cc host_check.cc hostfile.cc internal_commands.cc job_commands.cc launcher.cc
          layout.cc process.cc programs.cc remote.cc running_job.cc supervisor.cc
  DEPS gradsync_worker)
# The mpirun that belongs to the MPI library that we link.
set_source_files_properties(job_commands.cc
  PROPERTIES COMPILE_DEFINITIONS GRADSYNC_MPIRUN="${MPIEXEC_EXECUTABLE}")
