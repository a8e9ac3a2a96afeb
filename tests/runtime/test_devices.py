"""Machines with GPUs, as PyTorch and nvidia-smi would describe them."""

import re
import subprocess
import sys
import tempfile
import warnings
from textwrap import dedent
from types import SimpleNamespace

import pytest
import torch
from core_support import CPU

from pacssl.runtime import devices
from pacssl.runtime.arithmetic import pick_precision
from pacssl.runtime.devices import claim_device, claim_slot, pick_device
from pacssl.utils.errors import InputError

CAPABILITIES = {"K80": (3, 7), "V100": (7, 0), "T4": (7, 5), "L4": (8, 9), "B200": (10, 0)}
TOO_OLD = "CUDA initialization: The NVIDIA driver on your system is too old (found version 12020)."


def cuda(card):
    return torch.device("cuda", card)


@pytest.fixture
def machine(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def describe(*names, build="13.0", driver=None, warning=None, works=True, kernels=None):
        """Gives the list of cards that are made the current one."""

        def available():
            if warning:
                warnings.warn(warning, stacklevel=1)
            return works and bool(names)

        def name(card):
            return names[getattr(card, "index", card)]

        if driver:
            (script := tmp_path / "nvidia-smi").write_text(
                f"#!/bin/sh\ncase $1 in *=name) echo {names[0]};; *version) echo {driver}.54.03;; "
                f"*) echo {'.'.join(map(str, CAPABILITIES[names[0]]))};; esac"
            )
            script.chmod(0o755)
        chosen = []
        monkeypatch.setattr(torch.version, "cuda", build)
        for function, fake in {
            "is_available": available,
            "device_count": lambda: len(names),
            "current_device": lambda: len(names) - 1,
            "set_device": chosen.append,
            "get_arch_list": lambda: kernels or ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100"],
            "get_device_name": name,
            "get_device_capability": lambda card: CAPABILITIES[name(card)],
            "get_device_properties": lambda card: SimpleNamespace(uuid=f"GPU-{name(card)}"),
        }.items():
            monkeypatch.setattr(torch.cuda, function, fake)
        return chosen

    return describe


def test_without_a_gpu_only_auto_takes_the_cpu(machine):
    machine()
    assert pick_device("auto") == pick_device(CPU) == claim_device("auto", False)[0] == CPU
    for request in ("cuda", "cuda:0"):
        with pytest.raises(InputError, match="asked for a GPU"):
            pick_device(request)


@pytest.mark.parametrize(
    ("card", "facts", "message"),
    [
        ("V100", {}, r"V100 has compute capability 7\.0.*sm_75.*/cu126"),
        ("K80", {}, "No current build"),
        ("B200", {"kernels": ["sm_70", "sm_90"], "build": "12.6"}, "/cu130"),
        ("L4", {"works": False, "warning": TOO_OLD}, "driver is too old.*/cu126"),
        ("L4", {"works": False, "driver": 535}, r"L4 \(driver 535.*too old.*/cu126"),
        ("L4", {"works": False, "driver": 470}, "Update the driver to 525.*/cu126"),
        ("B200", {"works": False, "driver": 570}, "Update the driver to 580.*/cu130"),
        ("L4", {"works": False, "driver": 580, "build": None}, "build for the CPU.*/cu130"),
        ("V100", {"works": False, "driver": 580, "build": None}, "build for the CPU.*/cu126"),
        ("L4", {"works": False, "driver": 580}, "Check the driver, and CUDA_VISIBLE_DEVICES"),
    ],
)
def test_a_card_that_cannot_be_used_is_refused_with_the_remedy(
    card, facts, message, machine, capsys
):
    machine(card, **facts)
    seen = facts.get("works", True)
    for request in ("auto", "cuda") if seen else ("cuda",):
        with pytest.raises(InputError, match=message):
            claim_device(request, False)
    assert pick_device("cpu") == CPU and not capsys.readouterr().err
    if not seen:
        assert pick_device("auto") == CPU
        assert re.search(f"Computing on the CPU.*{message}", capsys.readouterr().err)


def test_hidden_cards_are_no_error(machine, monkeypatch, capsys):
    machine("L4", works=False, driver=535, warning=TOO_OLD)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert pick_device("auto") == CPU and not capsys.readouterr().err


@pytest.mark.parametrize("kernels", [["sm_80"], ["sm_70", "compute_70"], ["gfx90a"]])
def test_a_card_may_run_the_kernels_of_an_earlier_one(kernels, machine):
    machine("L4", kernels=kernels)
    assert pick_device("auto") == cuda(0)


def test_picking_a_card_changes_nothing(machine, tmp_path):
    chosen = machine("V100", "T4", "L4")
    assert pick_device("cuda:1") == pick_device(cuda(1)) == cuda(1)
    assert pick_device("cuda") == pick_device("auto") == cuda(2)
    assert not chosen and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("asked", "message"),
    [("cuda:2", "sees cuda:0, cuda:1"), ("cuda:0", "V100"), ("mps", "Apple"), ("gpu", "cuda:1")],
)
def test_other_devices_are_refused(asked, message, machine):
    machine("V100", "L4")
    with pytest.raises(InputError, match=message):
        pick_device(asked)


def test_a_job_keeps_its_one_slot_on_a_card_that_works(machine):
    chosen = machine("V100", "T4", "L4")
    claims = [claim_device("auto", False) for _ in range(2)]
    assert [device for device, _ in claims] == [cuda(1)] * 2 and chosen == [1, 1]
    assert claim_slot({5: "GPU-T4", 6: "GPU-L4"}, False)[0] == 6
    claims.clear()
    assert claim_slot({5: "GPU-T4", 6: "GPU-L4"}, False)[0] == 5


@pytest.mark.parametrize(("native", "chosen"), [(True, "bfloat16"), (False, "float32")])
def test_precision_follows_the_processor_unless_set(native, chosen, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    found = [pick_precision(request, CPU) for request in ("auto", "float32", "bfloat16")]
    assert found == [chosen, "float32", "bfloat16"]


def test_bfloat16_needs_capability_8_of_the_very_card(machine):
    machine("T4", "L4")
    assert [pick_precision("auto", cuda(card)) for card in (0, 1)] == ["float32", "bfloat16"]
    with pytest.raises(InputError, match="T4 is older"):
        pick_precision("bfloat16", cuda(0))


def test_scheduled_jobs_share_the_cards_evenly_and_another_waits(machine, monkeypatch):
    cards = {0: "a", 1: "b"}
    held = [claim_slot(cards, share=True) for _ in range(5)]
    assert [card for card, _ in held] == [0, 1, 0, 1, 0]
    monkeypatch.setattr(devices.time, "sleep", lambda _: held.pop(1)[1].release())
    assert claim_slot(cards, share=False)[0] == 1 and len(held) == 4


def test_studies_that_number_the_cards_differently_share_them(machine, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    code = "from pacssl.runtime.devices import *; s = claim_slot({0: 'b'}, False); print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-u", "-c", code], **pipes) as other:
        other.stdout.readline()
        beside = [claim_slot({0: "a", 1: "b", 2: "c"}, False) for _ in range(2)]
        other.kill()
    assert [card for card, _ in beside] == [0, 2]
    assert claim_slot({0: "a", 1: "b", 2: "c"}, False)[0] == 1


def test_the_process_that_jobs_fork_from_leaves_cuda_alone():
    """Even asking whether there is a GPU would make CUDA fail in every fork."""
    code = """
        import importlib, traceback, torch

        def spy(*_):
            asked.append("".join(traceback.format_stack(limit=3)))
            return 0

        asked = []
        torch._C._cuda_getDeviceCount = torch._C._cuda_init = torch.cuda.is_available = spy
        torch.cuda._lazy_init = spy
        import pacssl.stages, pkgutil
        for module in pkgutil.iter_modules(pacssl.stages.__path__):
            importlib.import_module(f"pacssl.stages.{module.name}")
        print(*asked, end="")
    """
    assert subprocess.check_output([sys.executable, "-c", dedent(code)], text=True) == ""
