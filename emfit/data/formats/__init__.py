"""Each kind of source as a table that can be read in blocks, any number of times."""
