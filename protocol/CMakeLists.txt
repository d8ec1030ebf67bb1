pkg_check_modules(zlib REQUIRED IMPORTED_TARGET zlib)
add_layer(protocol base PkgConfig::jansson PkgConfig::expat PkgConfig::libcrypto PkgConfig::zlib)
