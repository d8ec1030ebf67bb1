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
    add_compile_options(-O1 -fsanitize=${GCSCACHE_SANITIZE} -fno-sanitize-recover=all)
    add_link_options(-fsanitize=${GCSCACHE_SANITIZE})
endif()
include_directories(${PROJECT_SOURCE_DIR})

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
foreach(library expat inih jansson libcrypto libcurl libisal libmicrohttpd libsystemd liburing libxxhash lmdb)
    pkg_check_modules(${library} REQUIRED IMPORTED_TARGET ${library})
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
add_subdirectory(upstream)
add_subdirectory(cache)
add_subdirectory(daemon)

add_executable(gcscache daemon/main.c)
target_link_libraries(gcscache PRIVATE daemon)

add_subdirectory(packaging)
add_subdirectory(bench EXCLUDE_FROM_ALL)

pkg_check_modules(cmocka IMPORTED_TARGET cmocka)
if(cmocka_FOUND)
    enable_testing()
    add_subdirectory(tests/unit)
    add_subdirectory(tests/fuzz)
endif()
