"""Passes: functions from module to module, under TVM's names."""

from tvmscript.aliases import late_attributes
from tvmscript.transform.bind_params import BindParams
from tvmscript.transform.bind_symbols import BindSymbolicVars
from tvmscript.transform.bundle_params import BundleModelParams
from tvmscript.transform.canonicalize import CanonicalizeBindings
from tvmscript.transform.common_subexpressions import EliminateCommonSubexpr
from tvmscript.transform.composites import FuseOpsByPattern, FusionPattern, PatternCheckContext
from tvmscript.transform.dataflow import ConvertToDataflow
from tvmscript.transform.dead_code import DeadCodeElimination
from tvmscript.transform.decompose import DecomposeOpsForInference, DecomposeOpsForTraining
from tvmscript.transform.extern_modules import AttachExternModules
from tvmscript.transform.fold_constants import FoldConstant
from tvmscript.transform.fuse_ops import FuseOps
from tvmscript.transform.fuse_tir import FuseTIR
from tvmscript.transform.global_symbols import AttachGlobalSymbol, NormalizeGlobalVar
from tvmscript.transform.gradient import Gradient
from tvmscript.transform.instruments import (
    DumpIR,
    PassInstrument,
    PassPrintingInstrument,
    PassTimingInstrument,
    PrintAfterAll,
    PrintBeforeAll,
)
from tvmscript.transform.lambda_lift import LambdaLift
from tvmscript.transform.legalize import LegalizeOps, register_legalize
from tvmscript.transform.lift_params import LiftTransformParams
from tvmscript.transform.normal_form import Normalize, ToNonDataflow
from tvmscript.transform.offloading import MergeCompositeFunctions
from tvmscript.transform.passes import (
    DataflowBlockPass,
    FunctionPass,
    ModulePass,
    Pass,
    PassContext,
    PassInfo,
    PrimFuncPass,
    PrintIR,
    Sequential,
    dataflowblock_pass,
    function_pass,
    module_pass,
    pass_instrument,
    prim_func_pass,
)
from tvmscript.transform.patterns import AnnotateTIROpPattern, OpPatternKind
from tvmscript.transform.quantize import Quantize
from tvmscript.transform.simplify import StmtSimplify, StmtSimplifyConfig

__all__ = [
    "AnnotateTIROpPattern", "BindParams", "BindSymbolicVars", "CanonicalizeBindings",
    "DataflowBlockPass", "DeadCodeElimination", "DecomposeOpsForInference",
    "EliminateCommonSubexpr", "FoldConstant", "FunctionPass", "FuseOps", "FuseTIR", "LambdaLift",
    "LegalizeOps", "ModulePass", "Normalize", "OpPatternKind", "Pass", "PassContext", "PassInfo",
    "PrimFuncPass", "PrintIR", "Sequential", "ToNonDataflow", "dataflowblock_pass", "function_pass",
    "module_pass", "pass_instrument", "prim_func_pass",
]  # fmt: skip
__all__ += [
    "DumpIR", "PassInstrument", "PassPrintingInstrument", "PassTimingInstrument", "PrintAfterAll",
    "PrintBeforeAll", "register_legalize", "Gradient", "StmtSimplify", "StmtSimplifyConfig",
]  # fmt: skip
__all__ += ["AttachExternModules", "Quantize"]
__all__ += [
    "AttachGlobalSymbol", "BundleModelParams", "ConvertToDataflow", "FuseOpsByPattern",
    "FusionPattern", "LiftTransformParams", "MergeCompositeFunctions", "NormalizeGlobalVar",
    "PatternCheckContext", "DecomposeOpsForTraining",
]  # fmt: skip


__getattr__ = late_attributes(__name__, {})
