add_layer(base Threads::Threads PkgConfig::libisal PkgConfig::libxxhash)
