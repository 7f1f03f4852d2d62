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

__all__ = [
    "BaseCheckResult", "all_global_vars", "all_vars", "bound_vars", "check_well_formed",
    "collect_non_negative_expressions", "computable_at_compile_time", "contains_impure_call",
    "definable_tir_vars_in_type", "defined_symbolic_vars", "derive_call_ret_type",
    "detect_recursion", "erase_to_well_defined", "free_symbolic_vars", "free_vars",
    "get_static_type", "get_var2val", "name_to_binding", "post_order_visit", "remove_all_unused",
    "tir_vars_in_type", "type_base_check", "type_lca", "udchain", "used_vars", "well_formed",
]  # fmt: skip

__getattr__ = late_attributes(__name__, {})
