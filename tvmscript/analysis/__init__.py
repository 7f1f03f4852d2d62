"""Questions about the IR, under TVM's names."""

from tvmscript.aliases import late_attributes
from tvmscript.analysis.calls import all_global_vars, detect_recursion
from tvmscript.analysis.liveness import contains_impure_call, remove_all_unused
from tvmscript.analysis.types import (
    BaseCheckResult,
    collect_non_negative_expressions,
    definable_tir_vars_in_type,
    derive_call_ret_type,
    erase_to_well_defined,
    get_static_type,
    tir_vars_in_type,
    type_base_check,
    type_lca,
)
from tvmscript.analysis.variables import (
    all_vars,
    bound_vars,
    computable_at_compile_time,
    defined_symbolic_vars,
    free_symbolic_vars,
    free_vars,
    get_var2val,
    name_to_binding,
    udchain,
    used_vars,
)
from tvmscript.analysis.verifier import check_well_formed, well_formed
from tvmscript.analysis.visitor import post_order_visit

__getattr__ = late_attributes(__name__, {})
