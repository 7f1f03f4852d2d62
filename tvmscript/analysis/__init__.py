"""Questions about the IR, under TVM's names."""

from tvmscript.analysis.calls import all_global_vars, detect_recursion
from tvmscript.analysis.liveness import contains_impure_call, remove_all_unused
