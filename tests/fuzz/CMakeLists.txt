# fuzz_NAME.c defines LLVMFuzzerTestOneInput(). With GCSCACHE_FUZZ it becomes a libFuzzer program; otherwise it
# becomes a test that replays corpus/NAME.
option(GCSCACHE_FUZZ "Link the fuzz targets with libFuzzer; scripts/fuzz sets this" OFF)

file(GLOB targets CONFIGURE_DEPENDS fuzz_*.c)
foreach(source ${targets})
    get_filename_component(program ${source} NAME_WE)
    string(REGEX REPLACE "^fuzz_" "" name ${program})
    add_executable(${program} ${source})
    target_link_libraries(${program} PRIVATE daemon cache upstream protocol base)
    if(GCSCACHE_FUZZ)
        target_link_options(${program} PRIVATE -fsanitize=fuzzer)
    else()
        target_sources(${program} PRIVATE replay.c)
        add_test(NAME ${program} COMMAND ${program} ${CMAKE_CURRENT_SOURCE_DIR}/corpus/${name})
        set_tests_properties(${program} PROPERTIES TIMEOUT 120)
    endif()
endforeach()
