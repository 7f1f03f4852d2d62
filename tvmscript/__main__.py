"""`python -m tvmscript` is the command `tvmscript`."""

from tvmscript.cli import main

main(prog_name="tvmscript")
