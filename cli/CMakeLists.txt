add_layer(cli daemon)
