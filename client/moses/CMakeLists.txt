cmake_minimum_required(VERSION 3.16)
project(rbmlm_client LANGUAGES C CXX)

option(RBMLM_WITH_GRPC "Load models from a server, as well as from files" ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(ICU REQUIRED COMPONENTS uc)
find_package(ZLIB REQUIRED)

# Shared, so that a program links this one library and none of what it needs.
add_library(rbmlm_client SHARED
  src/connection.cpp src/model.cpp src/rows_file.cpp src/source.cpp src/tables.cpp
  src/text.cpp src/windows.cpp)
target_include_directories(rbmlm_client PUBLIC include)
target_compile_options(rbmlm_client PRIVATE -Wall -Wextra -fno-semantic-interposition)
target_link_libraries(rbmlm_client PRIVATE ICU::uc ZLIB::ZLIB)

if(RBMLM_WITH_GRPC)
  find_package(PkgConfig REQUIRED)
  find_package(Threads REQUIRED)
  # pkg_check_modules would ask a dozen times, and gRPC's dependencies make each answer slow.
  foreach(kind cflags libs)
    if(NOT DEFINED GRPC_${kind})
      execute_process(COMMAND ${PKG_CONFIG_EXECUTABLE} --${kind} grpc++ protobuf
                      OUTPUT_VARIABLE flags RESULT_VARIABLE failed)
      if(failed)
        message(FATAL_ERROR "gRPC was not found: install it, or pass -DRBMLM_WITH_GRPC=OFF")
      endif()
      separate_arguments(flags UNIX_COMMAND "${flags}")
      set(GRPC_${kind} "${flags}" CACHE INTERNAL "")
    endif()
  endforeach()
  find_program(PROTOC protoc REQUIRED)
  find_program(GRPC_PLUGIN grpc_cpp_plugin REQUIRED)
  get_filename_component(contract ../../proto/rbmlm_proto/v1 ABSOLUTE)
  add_custom_command(
    OUTPUT scoring.pb.cc scoring.grpc.pb.cc
    COMMAND ${PROTOC} -I ${contract} --cpp_out=. --grpc_out=.
            --plugin=protoc-gen-grpc=${GRPC_PLUGIN} ${contract}/scoring.proto
    DEPENDS ${contract}/scoring.proto)
  target_sources(rbmlm_client PRIVATE src/client.cpp scoring.pb.cc scoring.grpc.pb.cc)
  target_include_directories(rbmlm_client SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(rbmlm_client PRIVATE ${GRPC_libs} Threads::Threads)
  target_compile_options(rbmlm_client PRIVATE ${GRPC_cflags})
else()
  target_sources(rbmlm_client PRIVATE src/no_client.cpp)
endif()

add_executable(rbmlm-query src/query.cpp)
target_link_libraries(rbmlm-query PRIVATE rbmlm_client)
# Built as Moses builds, to keep the public headers within C++11.
set_target_properties(rbmlm-query PROPERTIES CXX_STANDARD 11 INSTALL_RPATH "$ORIGIN/../lib")

install(TARGETS rbmlm_client rbmlm-query LIBRARY DESTINATION lib RUNTIME DESTINATION bin)
install(DIRECTORY include/rbmlm DESTINATION include)
