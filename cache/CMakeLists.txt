add_layer(cache base PkgConfig::lmdb PkgConfig::liburing PkgConfig::libcrypto)
