if(GRADSYNC_CUDA)
  # CUDA's LibTorch has a package that insists on nvcc, for which we have no use.
  add_library(torch INTERFACE IMPORTED)
  find_path(TORCH_INCLUDE_DIR ATen/ATen.h REQUIRED)
  target_include_directories(torch
    INTERFACE ${TORCH_INCLUDE_DIR} ${TORCH_INCLUDE_DIR}/torch/csrc/api/include)
  foreach(name torch_cuda torch_cpu c10_cuda c10)
    find_library(${name}_LIBRARY ${name} REQUIRED)
  endforeach()
  # Nothing names a symbol of torch_cuda: it registers its operators as it is loaded.
  target_link_libraries(torch INTERFACE
    "-Wl,--push-state,--no-as-needed,${torch_cuda_LIBRARY},--pop-state"
    ${torch_cpu_LIBRARY} ${c10_cuda_LIBRARY} ${c10_LIBRARY})
else()
  # Kineto is built into LibTorch, yet its package warns unless it finds a library of that name.
  set(kineto_LIBRARY torch)
  find_package(Torch CONFIG REQUIRED)
  # Its package names folders of MKL that do not exist, which would enter the RPATH.
  if(TARGET caffe2::mkl)
    set_property(TARGET caffe2::mkl PROPERTY INTERFACE_LINK_DIRECTORIES)
  endif()
endif()

gradsync_library(models SOURCES *.cc DEPS gradsync_worker)
# An imported target's headers are system headers.
target_link_libraries(gradsync_models PRIVATE torch)
# Keeps LibTorch's own headers from declaring every operator, which is most of their compile time.
target_compile_definitions(gradsync_models PRIVATE AT_PER_OPERATOR_HEADERS)
