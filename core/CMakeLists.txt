find_package(hwy CONFIG REQUIRED)

gradsync_library(core SOURCES *.cc gpu/*.cc DEPS gradsync_base hwy::hwy ${CMAKE_DL_LIBS})
# Highway includes this file again for each instruction set.
set_source_files_properties(kernels.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
