add_layer(mount protocol PkgConfig::fuse3)
# The API of libfuse 3.10.
target_compile_definitions(mount PRIVATE FUSE_USE_VERSION=35)
