"""The metadata block of a dump: the objects that have no spelling, as a graph in JSON."""
