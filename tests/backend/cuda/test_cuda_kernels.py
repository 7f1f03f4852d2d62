"""The GPU's schedules: what they are made of, that they compile cleanly, and what they compute."""

import re

import pytest
from kernel_cases import CASES, CORES, GROUPS
from tiers import RUNNING, TIERS, check, joined, needs_nvcc, program_of

import tvmscript
from tvmscript.backend.cuda.toolchain import nvcc


def module_of(cases):
    return joined({name: case.function() for name, case in cases.items()})


@pytest.mark.parametrize("name", CASES)
def test_a_case_gets_its_schedule_and_survives_the_round_trip(name):
    case, module = CASES[name], module_of({name: CASES[name]})
    made = program_of(module, "cuda -arch=sm_80")
    kernels = "\n".join(made.device.definitions)
    assert not made.on_host
    assert case.kernels in (None, len(made.device.definitions))
    assert case.uses in kernels
    assert CORES not in kernels or case.dtype != "float32"
    again = tvmscript.script.from_source(made.module.script(show_meta=True))
    tvmscript.ir.assert_structural_equal(made.module, again)


@needs_nvcc
@pytest.mark.parametrize(("group", "architecture"), [*zip(GROUPS, ["sm_80", "sm_90"] * 2)])
def test_kernels_compile_without_spills(group, architecture, tmp_path):
    source = program_of(module_of(GROUPS[group]), f"cuda -arch={architecture}").device_source()
    report = nvcc().compile(source, architecture, tmp_path / "kernels.fatbin")
    frames = dict(
        re.findall(r"properties for (\w+)\s+(\d+ bytes stack frame, \d+ bytes spill)", report)
    )
    assert len(frames) == source.count("\nKERNEL(")
    del frames["copy_strided"]
    assert {k: v for k, v in frames.items() if v != "0 bytes stack frame, 0 bytes spill"} == {}


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.parametrize("tier", RUNNING)
def test_kernels_agree_with_the_reference(tier, group):
    calls = [(name, arrays) for name, case in GROUPS[group].items() for arrays in case.arguments()]
    check(tier, module_of(GROUPS[group]), calls)


@pytest.mark.parametrize("tier", TIERS)
def test_tf32_is_used_on_request(tier):
    cases = {name: CASES[name] for name in ("matmul", "long_attention")}
    calls = [(name, arrays) for name, case in cases.items() for arrays in case.arguments()]
    built = check(tier, module_of(cases), calls, "cuda -tf32", ulps=1 << 14)
    assert "precision::tf32" in built.inspect_source()
