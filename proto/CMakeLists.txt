set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

# Every generated file has the same private names, so in a unity build each gets a suffix. The header
# comes first because one of its structs has a member of such a name.
set(rename [[
#include "google/protobuf/generated_message_reflection.h"
#define GRADSYNC_PASTE(name, suffix) name##suffix
#define GRADSYNC_RENAME(name, suffix) GRADSYNC_PASTE(name, suffix)
]])
set(private_names schemas file_message_globals file_reflection_data _static_init2_)
if(Protobuf_VERSION VERSION_LESS 34)  # As in environment-cuda.yml.
  list(APPEND private_names file_default_instances)
endif()
foreach(name IN LISTS private_names)
  string(APPEND rename "#define ${name} GRADSYNC_RENAME(${name}, GRADSYNC_FILE)\n")
endforeach()

# Defines the static library gradsync_NAME from `sources`.
function(add_proto_library name)
  add_library(gradsync_${name} STATIC ${sources})
  target_compile_options(gradsync_${name} PRIVATE -w)
  set_target_properties(gradsync_${name} PROPERTIES
    UNITY_BUILD_UNIQUE_ID GRADSYNC_FILE UNITY_BUILD_CODE_BEFORE_INCLUDE "${rename}")
endfunction()

# Adds the code of proto/NAME.proto to `sources`, with gRPC's stubs if GRPC follows the name.
function(compile_proto name)
  set(outputs ${generated}/proto/${name}.pb.cc)
  set(options --cpp_out=${generated})
  if(GRPC IN_LIST ARGN)
    list(APPEND outputs ${generated}/proto/${name}.grpc.pb.cc)
    list(APPEND options --grpc_out=${generated}
      --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>)
  endif()
  list(TRANSFORM outputs REPLACE "\\.cc$" ".h" OUTPUT_VARIABLE headers)
  add_custom_command(OUTPUT ${outputs} ${headers}
    COMMAND protobuf::protoc -I${PROJECT_SOURCE_DIR} ${options} proto/${name}.proto
    DEPENDS ${name}.proto)
  set(sources ${sources} ${outputs} PARENT_SCOPE)
endfunction()

compile_proto(checkpoint)
compile_proto(control GRPC)
compile_proto(graph)
compile_proto(job)
compile_proto(launch)
compile_proto(profile)
compile_proto(program)
compile_proto(ps)
compile_proto(report)
compile_proto(result)

add_proto_library(proto)
target_include_directories(gradsync_proto SYSTEM PUBLIC ${generated})
target_link_libraries(gradsync_proto PUBLIC protobuf::libprotobuf gRPC::grpc++)

# Apart, so that the library does not carry it.
if(NOT GRADSYNC_SANITIZER)
  set(sources)
  compile_proto(health)
  compile_proto(service GRPC)
  add_proto_library(service_proto)
  target_compile_options(gradsync_service_proto PRIVATE -O0)
  target_link_libraries(gradsync_service_proto PUBLIC gradsync_proto)
endif()
