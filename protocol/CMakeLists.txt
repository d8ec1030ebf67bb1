add_layer(protocol base PkgConfig::jansson PkgConfig::expat PkgConfig::libcrypto PkgConfig::zlib)
