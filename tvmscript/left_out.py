"""TVM's names that can be imported, but whose use is refused, with what to use instead.

Programs often import one for a corner that never runs. A name is looked up here only after it was
not found, so this module loads late, and whatever exists wins.
"""

from __future__ import annotations

# For each thing that is left out: by our module, the names in it. The root is "".
_NAMES: dict[str, dict[str, str]] = {
    "devices other than the CPU and CUDA (use tvmscript.cpu or tvmscript.cuda)": {
        "": "hexagon metal opencl rocm vpi vulkan webgpu",
        "runtime": "hexagon metal opencl rocm vpi vulkan webgpu",
    },
    'vendors\' back ends (compile for "c" or "cuda")': {
        "contrib": "cublas cublaslt cudnn cutlass dnnl hexagon hipblas mkl nnpack thrust tvmjs",
        "tir": "adreno backend hexagon opencl rocm trn vulkan",
    },
    "vendors' tensor intrinsics (register your own with TensorIntrin.register)": {
        "tir": "tensor_intrin",
        "testing": "tir",
    },
    "vendors' back ends for Relax (use tvmscript.compile, or FuseOpsByPattern for your own)": {
        "relax.backend": (
            "DispatchSampling DispatchSortScan adreno contrib cpu_generic cuda dispatch_sampling "
            "dispatch_sort_scan gpu_generic metal rocm"
        ),
        "transform": "AllocateWorkspace RunCodegen SplitCallTIRByPattern",
        "transform.dpl.library": "BackendDispatcher make_attention_rewrite_pattern",
    },
    "the passes that lower Relax to bytecode (tvmscript.compile plans calls and memory)": {
        "transform": (
            "CallTIRRewrite ComputePrimValue DataflowUseInplaceCalls IPCAllReduceRewrite "
            "KillAfterLastUse LowerAllocTensor LowerGPUIPCAllocStorage LowerRuntimeBuiltin "
            "RemovePurityChecking RewriteCUDAGraph RewriteDataflowReshape StaticPlanBlockMemory "
            "VMBuiltinLower VMShapeLower ipc_allreduce_rewrite lower_gpu_ipc_alloc_storage"
        ),
    },
    "the passes that tune or choose layouts (tvmscript.compile chooses for itself)": {
        "transform": (
            "AlterOpImpl AttachAttrLayoutFreeBuffers ConvertLayout MetaScheduleApplyDatabase "
            "MetaScheduleTuneIRMod MetaScheduleTuneTIR OptimizeLayoutTransform "
            "SpecializePrimFuncBasedOnCallSite SplitLayoutRewritePreproc optimize_layout_transform"
        ),
    },
    "this rewrite of operators (state it with relax.dpl.rewrite_call or R.rewriter)": {
        "transform": (
            "AdjustMatmulOrder CombineParallelMatmul ExpandMatmulOfSum FastMathTransform "
            "FoldBatchnormToConv2D FuseTransposeMatmul RemoveRedundantReshape "
            "ReorderPermuteDimsAfterConcat ReorderTakeAfterMatmul ToMixedPrecision fast_math "
            "fold_batch_norm_to_conv2d_for_inference fuse_transpose_matmul remove_redundant_reshape"
        ),
    },
    "this change of signatures, order or devices (write it as a relax.PyExprMutator)": {
        "transform": (
            "ExpandTupleArguments InlinePrivateFunctions RealizeVDevice RemoveUnusedOutputs "
            "RemoveUnusedParameters TopologicalSort UpdateParamType UpdateVDevice"
        ),
    },
    "fetching weights by callbacks (use LiftTransformParams, and pass the weights)": {
        "transform": "LazyGetInput LazySetOutput LazyTransformParams lazy_transform_params",
    },
    "registering patterns with the FFI (subclass DFPattern, and override accepts_value)": {
        "transform.dpl": "register_df_node",
    },
    "RPC (run the program where the device is, from an exported library)": {
        "": "exec",
        "ir.errors": "RPCError RPCSessionTimeoutError",
        "runtime": "disco",
        "testing": "local_run popen_pool rpc_run runner",
    },
    "the bytecode machine (use tvmscript.compile, and `tvmscript lower` to see its stages)": {
        "relax": "VMInstrumentReturnKind",
        "runtime": "VMInstrumentReturnKind",
    },
    "TVM's lowering of TIR (use tvmscript.compile, which schedules and lowers by itself)": {
        "tir": (
            "compilation_pipeline get_default_tir_pipeline get_tir_pipeline pipeline "
            "register_intrin_lowering register_tir_pipeline"
        ),
        "transform": (
            "AnnotateEntryFunc AnnotateIrregularLoop BF16ComputeLegalize BF16StorageLegalize "
            "BindTarget CanonicalizeLoop CommonSubexprElim CompactBufferAllocation "
            "ConvertBlocksToOpaque ConvertSSA DecorateDeviceScope DefaultGPUSchedule "
            "FP8ComputeLegalize FP8StorageLegalize FlattenBuffer ForceNarrowIndexToInt32 "
            "HoistExpression HoistExpressionConfig HoistIfThenElse HoistIfThenElseConfig "
            "HoistedConditionals HoistedLetBindings InferFragment InjectDoubleBuffer "
            "InjectDoubleBufferConfig InjectPTXAsyncCopy InjectPTXLDG32 InjectPermutedLayout "
            "InjectSoftwarePipeline InjectVirtualThread "
            "InstrumentBoundCheckers InstrumentProfileIntrinsics LiftThreadBinding LoopPartition "
            "LoopPartitionConfig LowerAsyncDMA LowerAutoCopy LowerCrossThreadReduction "
            "LowerInitBlock LowerIntrin LowerMatchBuffer LowerOpaqueBlock LowerTIRx "
            "LowerTIRxOpaque LowerTVMBuiltin LowerThreadAllreduce LowerVtcmAlloc LowerWarpMemory "
            "MakePackedAPI ManifestSharedMemoryLocalStage MergeSharedMemoryAllocations "
            "NarrowDataType PlanAndUpdateBufferAllocationLocation PointerValueTypeRewrite "
            "RemoveAssume RemoveNoOp RemoveNoOpConfig RemoveStoreUndef "
            "RemoveWeightLayoutRewriteBlock RenormalizeSplitPattern RewriteUnsafeSelect SkipAssert "
            "SplitHostDevice StorageRewrite ThreadSync TilePrimitiveDispatch "
            "TransformMmaBufferLayout UnifyThreadBinding UnrollLoop UnrollLoopConfig "
            "UseAssumeToReduceBranches VectorizeLoop VerifyMemory VerifyVTCMLimit"
        ),
        "analysis.statements": (
            "OOBChecker detect_buffer_access_lca find_anchor_sblock get_vtcm_compaction_passes "
            "verify_gpu_code verify_memory"
        ),
        "ir.targets": "codegen",
    },
    "these small passes (write a function under prim_func_pass or module_pass)": {
        "transform": "Apply Filter",
    },
    "this check (use verify_well_formed)": {"analysis.statements": "verify_ssa"},
    "these estimates (use tvmscript.tools.info)": {
        "analysis.statements": "calculate_allocated_bytes estimate_tir_flops",
    },
    "the tile primitives (write loops over buffers)": {
        "tir": (
            "BufferRegionType CallFFIKernelAttr DispatchContext LambdaExpr ScopeIdDefStmt "
            "TensorMapEncodeTiledAttr TensorMapType TilePrimitiveCall bench exec_context "
            "exec_scope lang layout operator tile_primitive"
        ),
    },
    "the inner state of TVM's schedules (use the queries of Schedule)": {
        "tir": "SBlockDependenceInfo SBlockScope sblock_dependence_info sblock_scope",
    },
    "layouts as strings (use IndexMap.from_func)": {
        "tir": "SBijectiveLayout SLayout data_layout sbijective_layout slayout",
    },
    "this intrinsic (use T.vscale, or T.call_packed to trace)": {"tir": "get_vscale_expr trace"},
    "integer sets and affine maps (use Analyzer.const_int_bound, can_prove and linear)": {
        "arith": (
            "CompareResult Extension IntSet IntervalSet IterMapExpr IterMark IterSplitExpr "
            "IterSumExpr ModularSet PresburgerSet Z3ContextScope allow_uint_as_index bound "
            "deduce_bound detect_clip_bound detect_iter_map detect_linear_equation "
            "estimate_region_lower_bound estimate_region_strict_bound estimate_region_upper_bound "
            "int_set inverse_affine_iter_map iter_affine_map iter_map_simplify "
            "normalize_iter_map_to_expr normalize_to_iter_sum pattern subspace_divide"
        ),
    },
    "scans and PrimFuncs in te (use te.extern, or R.call_tir)": {
        "te": "ScanOp extern_primfunc scan",
    },
    "tags, which no schedule here reads (drop them)": {"te": "tag tag_scope"},
    "the steps of emit_te (use BlockBuilder.call_te)": {
        "relax": "TEPlaceholderOp gen_call_tir_inputs te_tensor",
    },
    "the frames for Relax (use relax.BlockBuilder or the decorators)": {
        "script.ir_builder": "relax",
    },
    "the insides of TVM's parser and printer (use script.from_source and script())": {
        "relax": "DataflowScope FunctionScope TestingScope metadata_partitioner",
        "runtime": "script_printer",
        "script": "core printer register_dialect",
        "script.ir_builder.ir": "frame ir",
        "script.ir_builder.tirx": (
            "buffer_proxy external_kernel frame frame_scope ir seq_scope utils"
        ),
        "script.entry": "FType MatchCastPair RelaxMacro TIRInline TIRJit TIRMacro",
    },
    "TVM's object system (use Python's own classes and containers)": {
        "ir": "EnvFunc OpaqueExpr OpaqueType SequentialSpan SourceMap json_compact supply utils",
        "runtime": "ObjectConvertible object_generic",
        "te": "TensorOpBase",
        "tir": "IntImmEnum",
        "testing": "echo object_use_count test_raise_error",
    },
    "files of parameters (use numpy.savez, or BindParams and tvmscript.save)": {
        "runtime": (
            "load_param_dict load_param_dict_from_file params save_param_dict "
            "save_param_dict_to_file"
        ),
    },
    "static libraries (use export_library and load_module)": {
        "runtime": "load_static_library system_lib",
    },
    "new tags for targets (give Target a dict, or use Target.from_device)": {
        "ir.targets": "TargetFeatures detect_target register_tag tag tag_registry",
    },
    "TVM's utilities (use tempfile, subprocess, functools and pytest)": {
        "ir": "deprecated",
        "": "libinfo support tvm_wrap_excepthook",
        "contrib": "cc dlpack download nvcc pickle_memoize random tar utils",
        "testing": (
            "identity_after install_request_hook is_ampere_or_newer locking np_dtype_from_str "
            "run_with_gpu_lock strtobool terminate_self"
        ),
    },
    "BLAS (use relax.op or te)": {
        "contrib": "cblas",
    },
    "this part of topi (use relax.op or te)": {
        "topi": "gpu testing vision",
    },
    "trainers, optimizers and losses (use relax.transform.Gradient)": {
        "relax.training": "AppendLoss SetupTrainer Trainer loss optimizer setup_trainer trainer",
    },
    "the other ways in from PyTorch (use from_exported_program, or torch.compile)": {
        "importers.torch": "dynamo dynamo_capture_subgraphs from_fx fx_translator relax_dynamo",
    },
    "the paged cache's kernels (use nn.KVCache)": {
        "nn.llm": "tree_attn",
    },
    "the analyses that serve auto-tuning": {
        "schedule": "analysis transform",
    },
    "TVM's own test models (write one with relax.frontend.nn)": {
        "relax": "testing",
    },
    "the analyses that serve TVM's own pipeline (use tvmscript.tools.info)": {
        "analysis": "estimate_memory_usage has_reshape_pattern suggest_layout_transforms",
    },
}
# What each path is a part of.
REFUSED = {
    f"{module}.{name}".lstrip("."): what
    for what, modules in _NAMES.items()
    for module, names in modules.items()
    for name in names.split()
}
