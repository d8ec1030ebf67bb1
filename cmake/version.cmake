# Writes the header that adds the commit to --version: cmake -D SOURCE=DIR -D VERSION=TEXT -D HEADER=FILE -P THIS_FILE
# The header is touched only when it changes. Sources that name no commit get the version alone.

set(commit "$Format:%H$") # git archive fills this in.
if(EXISTS "${SOURCE}/.git")
    execute_process(COMMAND git -C "${SOURCE}" rev-parse HEAD
                    OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(commit MATCHES "^[0-9a-f]+$")
    string(SUBSTRING ${commit} 0 10 commit)
    string(APPEND VERSION " (${commit})")
endif()
file(CONFIGURE OUTPUT "${HEADER}" CONTENT "#undef GCSCACHE_VERSION\n#define GCSCACHE_VERSION \"${VERSION}\"\n" @ONLY)
