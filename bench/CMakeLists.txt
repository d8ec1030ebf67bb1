pkg_check_modules(libssl REQUIRED IMPORTED_TARGET libssl)

add_library(bench_support STATIC support/content.c support/wire.c)
target_link_libraries(bench_support PUBLIC base PkgConfig::libssl PkgConfig::libcrypto)

# Makes a program of NAME.c, NAME_*.c and the sources in a directory NAME, linked with the libraries given.
function(add_bench_program name)
    file(GLOB sources CONFIGURE_DEPENDS ${name}.c ${name}_*.c ${name}/*.c)
    if(sources)
        add_executable(${name} ${sources})
        target_link_libraries(${name} PRIVATE ${ARGN})
    endif()
endfunction()

add_bench_program(load bench_support)
add_bench_program(file_load bench_support)
add_bench_program(origin bench_support PkgConfig::libcurl)
add_bench_program(replay cache m)
add_bench_program(bulk_load cache upstream)
add_bench_program(simulate_group daemon)
