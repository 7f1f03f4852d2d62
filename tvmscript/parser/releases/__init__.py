"""Reading older releases: a text is dated, and its spellings are translated as they are read."""
