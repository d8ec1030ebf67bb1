add_layer(protocol base PkgConfig::jansson PkgConfig::expat PkgConfig::libcrypto PkgConfig::libprotobuf-c
          PkgConfig::zlib)

# The parsers of gRPC's messages are generated now and not during the build, since clang-tidy needs their header.
find_program(PROTOC_C protoc-c REQUIRED)
set(schema ${CMAKE_CURRENT_SOURCE_DIR}/grpc/storage.proto)
set(parsers ${CMAKE_CURRENT_BINARY_DIR}/storage.pb-c.c)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${schema})
if(${schema} IS_NEWER_THAN ${parsers})
    execute_process(COMMAND ${PROTOC_C} --proto_path=${CMAKE_CURRENT_SOURCE_DIR}/grpc
                            --c_out=${CMAKE_CURRENT_BINARY_DIR} ${schema} COMMAND_ERROR_IS_FATAL ANY)
endif()
target_sources(protocol PRIVATE ${parsers})
target_include_directories(protocol SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
