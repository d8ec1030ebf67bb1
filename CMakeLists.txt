cmake_minimum_required(VERSION 3.22)
project(gcscache VERSION 0.1.0 LANGUAGES C)

option(GCSCACHE_WERROR "Treat warnings as errors" OFF)
set(GCSCACHE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo)
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# CMake's own flags define NDEBUG, and our assertions stay on in every build.
set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O2 -g")
set(CMAKE_C_FLAGS_RELEASE "-O2")

add_compile_definitions(_GNU_SOURCE GCSCACHE_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wvla
                    -Wno-unused-parameter -fno-omit-frame-pointer -fstack-protector-strong)
if(GCSCACHE_WERROR)
    add_compile_options(-Werror)
endif()
if(GCSCACHE_SANITIZE)
    # Line numbers are all that their reports need, and more takes a third longer to compile.
    add_compile_options(-O1 -g1 -fsanitize=${GCSCACHE_SANITIZE} -fno-sanitize-recover=all)
    add_link_options(-fsanitize=${GCSCACHE_SANITIZE})
endif()
include_directories(${PROJECT_SOURCE_DIR})

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
# docs/platforms.md says which versions have been run.
foreach(requirement expat>=2.2 fuse3>=3.10 inih>=49 jansson>=2.13 libcrypto>=3.0 libcurl>=7.80 libisal>=2.30
                    libmicrohttpd>=0.9.75 libnghttp2>=1.43 libprotobuf-c>=1.3 libssl>=3.0 libsystemd>=239 liburing>=2.0
                    libxxhash>=0.8 lmdb>=0.9.24 zlib>=1.2)
    string(REGEX REPLACE ">=.*" "" library ${requirement})
    pkg_check_modules(${library} REQUIRED IMPORTED_TARGET ${requirement})
endforeach()

# Makes the current directory a library. Its arguments are all that the directory may depend on.
function(add_layer name)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
    list(FILTER sources EXCLUDE REGEX "/main\\.c$")
    add_library(${name} STATIC ${sources})
    target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

add_subdirectory(base)
add_subdirectory(protocol)
add_subdirectory(cache)
add_subdirectory(upstream)
add_subdirectory(daemon)
add_subdirectory(mount)
add_subdirectory(cli)

# Only the file that prints --version sees the commit, so a new commit recompiles nothing else. The header is also made
# now, for clang-tidy.
set(version_header ${PROJECT_BINARY_DIR}/version.h)
set(write_version ${CMAKE_COMMAND} -D SOURCE=${PROJECT_SOURCE_DIR} -D VERSION=${PROJECT_VERSION}
                  -D HEADER=${version_header} -P ${PROJECT_SOURCE_DIR}/cmake/version.cmake)
execute_process(COMMAND ${write_version})
add_custom_target(version COMMAND ${write_version} BYPRODUCTS ${version_header} COMMENT "Finding the commit" VERBATIM)
add_dependencies(cli version)
set_source_files_properties(cli/command.c TARGET_DIRECTORY cli PROPERTIES INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR})

add_executable(gcscache cli/main.c)
target_link_libraries(gcscache PRIVATE cli)

add_subdirectory(packaging)
add_subdirectory(bench EXCLUDE_FROM_ALL)

pkg_check_modules(cmocka IMPORTED_TARGET cmocka)
if(cmocka_FOUND)
    enable_testing()
    add_subdirectory(tests/unit)
    add_subdirectory(tests/fuzz)
endif()
