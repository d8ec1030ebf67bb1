# Makes a program of NAME.c and of the sources in a directory NAME, linked with the libraries given.
function(add_bench_program name)
    file(GLOB sources CONFIGURE_DEPENDS ${name}.c ${name}_*.c ${name}/*.c)
    if(sources)
        add_executable(${name} ${sources})
        target_link_libraries(${name} PRIVATE ${ARGN})
    endif()
endfunction()

add_bench_program(replay cache m)
add_bench_program(bulk_load cache)
