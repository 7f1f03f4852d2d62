"""The GPU's schedules: what they are made of, that they compile cleanly, and what they compute."""

import re

import pytest
from kernel_cases import CASES, CORES, GROUPS
from tiers import RUNNING, TIERS, check, joined, needs_nvcc, program_of

import tvmscript
from tvmscript.backend.cuda.toolchain import nvcc, spilling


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
    # Two blocks of the largest tiles fit in a multiprocessor's 64K registers.
    used = dict(re.findall(r"(?s)properties for (\w+).*?Used (\d+) registers", report))
    for name in re.findall(r"KERNEL\((\w+), 256,", source):
        assert int(used[name]) <= 128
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


@pytest.mark.parametrize("name", ["large_tiles", "large_halves", "convolution"])
def test_tiles_are_copied_asynchronously_from_sm_80_on(name):
    for level in (75, 80):
        made = program_of(module_of({name: CASES[name]}), f"cuda -arch=sm_{level}")
        assert ("__pipeline_memcpy_async" in made.device_source()) == (level >= 80)
        assert re.match(r"KERNEL\(\w+, \d+, 2\)", made.device.definitions[0])


@pytest.mark.parametrize("tier", RUNNING)
def test_tiles_are_right_without_asynchronous_copies(tier):
    cases = {name: CASES[name] for name in ("matmul", "turned_halves")}
    calls = [(name, arrays) for name, case in cases.items() for arrays in case.arguments()]
    check(tier, module_of(cases), calls, "cuda -arch=sm_75")


GREEDY = """
#define KERNEL(name, threads, blocks) \\
  extern "C" __global__ void __launch_bounds__(threads, blocks) name
KERNEL(greedy, 256, 2)(volatile float *x) {
  float held[160];
#pragma unroll
  for (int i = 0; i < 160; i++) held[i] = x[i];
#pragma unroll
  for (int i = 0; i < 160; i++) x[i] = held[159 - i];
}
"""


@needs_nvcc
def test_a_kernel_that_would_spill_gets_all_the_registers(tmp_path):
    report = nvcc().compile(GREEDY, "sm_80", tmp_path / "kernels.fatbin")
    assert not spilling(report) and int(re.search(r"Used (\d+) registers", report)[1]) > 160


@needs_nvcc
def test_an_architecture_may_have_a_suffix(tmp_path):
    source = program_of(module_of({"matmul": CASES["matmul"]}), "cuda").device_source()
    assert "for 'sm_90a'" in nvcc().compile(source, "sm_90a", tmp_path / "kernels.fatbin")
