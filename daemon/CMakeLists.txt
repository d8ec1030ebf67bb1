add_layer(daemon cache upstream protocol PkgConfig::libmicrohttpd PkgConfig::inih PkgConfig::libsystemd)
