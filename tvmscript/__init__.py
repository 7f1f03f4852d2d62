"""Parse, print, build, compare and run TVMScript."""
