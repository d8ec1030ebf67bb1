add_layer(upstream protocol PkgConfig::libcurl)
