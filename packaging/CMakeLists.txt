# The units name their programs without a path, which systemd looks for under /usr/local and /usr.
set(units ${PROJECT_SOURCE_DIR}/systemd)
install(TARGETS gcscache DESTINATION bin)
install(PROGRAMS ${units}/gcscache-local-ssd DESTINATION sbin)
install(FILES ${units}/gcscache.socket ${units}/gcscache.service ${units}/gcscache-local-ssd.service
              ${units}/gcscache-mount.service ${units}/gcscache-gcsfuse.service DESTINATION lib/systemd/system)
install(FILES ${units}/sysusers.conf DESTINATION lib/sysusers.d RENAME gcscache.conf)
install(FILES completion.bash DESTINATION share/bash-completion/completions RENAME gcscache)
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${units}/gcscache.conf DESTINATION share/doc/gcscache)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/monitoring DESTINATION share/doc/gcscache)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/slurm DESTINATION share/doc/gcscache USE_SOURCE_PERMISSIONS)
install(CODE "set(source_directory \"${PROJECT_SOURCE_DIR}\")")
install(SCRIPT install.cmake)

# For make-archive.
add_executable(launcher EXCLUDE_FROM_ALL launcher.c)
target_link_options(launcher PRIVATE -static -s)

set(CPACK_GENERATOR DEB)
set(CPACK_SET_DESTDIR ON)
set(CPACK_INSTALL_PREFIX /usr)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE
                                                WORLD_READ WORLD_EXECUTE)
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "caching proxy for Google Cloud Storage")
set(CPACK_PACKAGE_DESCRIPTION "Serves a machine's reads of Google Cloud Storage from RAM and Local SSD,
and fetches misses in parallel, once for all processes.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_MAINTAINER "The gcscache project")
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "ca-certificates, e2fsprogs, fuse3, passwd")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS gcsfuse)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
foreach(file conffiles postinst prerm postrm)
    list(APPEND CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_SOURCE_DIR}/debian/${file})
endforeach()
include(CPack)
