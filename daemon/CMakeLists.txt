add_layer(daemon cache upstream protocol PkgConfig::libmicrohttpd PkgConfig::libnghttp2 PkgConfig::libssl
          PkgConfig::inih PkgConfig::libsystemd)
