"""Parse, print, build, compare and run TVMScript."""

from tvmscript import ir, printer, relax, script, te, tir
from tvmscript.ir import IRModule, ScriptError
