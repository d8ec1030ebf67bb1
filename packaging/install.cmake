# The steps of an installation that are more than copying.
set(prefix "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}")

# The manual is the installed program's own help, so it cannot fall behind.
set(manual "${prefix}/share/man/man1/gcscache.1.gz")
file(MAKE_DIRECTORY "${prefix}/share/man/man1")
execute_process(COMMAND "${source_directory}/packaging/make-manual" "${prefix}/bin/gcscache" COMMAND gzip -9n
                OUTPUT_FILE "${manual}" COMMAND_ERROR_IS_FATAL ANY)
file(CHMOD "${manual}" PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ WORLD_READ)
list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${CMAKE_INSTALL_PREFIX}/share/man/man1/gcscache.1.gz")

# Only these prefixes make a service. Settings that are there already stay.
if(CMAKE_INSTALL_PREFIX MATCHES "^/usr(/local)?/?$" AND NOT EXISTS "$ENV{DESTDIR}/etc/gcscache/gcscache.conf")
    file(COPY "${source_directory}/systemd/gcscache.conf" DESTINATION "$ENV{DESTDIR}/etc/gcscache"
         NO_SOURCE_PERMISSIONS)
endif()
