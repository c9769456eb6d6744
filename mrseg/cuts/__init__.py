"""Hard labelling of 2D and 3D lattices by graph cuts: arrays in, arrays out."""
