add_layer(cli daemon mount)
