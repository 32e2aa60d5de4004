"""Tests which GPUs each trial gets, and what the vendors' tools call them."""

import os
import subprocess
import sys
import threading

import pytest

from flaky_numeric.errors import UnusableInput
from flaky_numeric.model.results import Run, Target
from flaky_numeric.model.trials import Trial
from flaky_numeric.runners.factory import RunnerFactory
from flaky_numeric.runners.gpus import NAME_QUERIES, share_gpus
from flaky_numeric.runners.project import Project

CUDA, HIP, ROCR = NAMES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


def over_there(prefix, environment):
    lines = subprocess.check_output([*prefix, "env"], env={"PATH": os.defpath, **environment}, text=True)
    return {name: value for name, _, value in (x.partition("=") for x in lines.split("\n")) if name in NAMES}


@pytest.mark.parametrize(
    ("given", "own", "every"),
    [
        ({CUDA: "5,7,2"}, {CUDA: "7"}, {CUDA: "7,2,5"}),
        ({ROCR: "4,5"}, {ROCR: "5"}, {ROCR: "5,4"}),
        ({ROCR: "4,5", HIP: "0,1"}, {HIP: "1"}, {HIP: "1,0"}),
        ({ROCR: "4,5", CUDA: "0,1"}, {CUDA: "1", HIP: "1"}, {CUDA: "1,0", HIP: "1,0"}),
    ],
)
def test_the_topmost_list_is_divided_here_and_over_there(given, own, every):
    here, launched = (share_gpus(2, given, is_remote)[1] for is_remote in (False, True))
    assert (here.own, here.all_with_own_first) == (own, every)
    assert [over_there(launched.prefix(all_gpus), given) for all_gpus in (False, True)] == [
        given | own,
        given | every,
    ]


@pytest.mark.parametrize(
    ("here", "there", "seen"),
    [
        ({}, {}, {CUDA: "1"}),
        ({CUDA: "5,7"}, {}, {CUDA: "7"}),
        ({CUDA: ""}, {CUDA: "3"}, {CUDA: "3"}),
        ({}, {ROCR: "6"}, {ROCR: "6"}),
        ({}, {"SLURM_JOB_ID": "8"}, {}),
        ({}, {"PBS_JOBID": "8", CUDA: "2,3"}, {CUDA: "2,3"}),
        ({"SLURM_JOB_ID": "8"}, {"SLURM_JOB_ID": "8", "SLURM_STEP_ID": "0", CUDA: "2,3"}, {CUDA: "2,3"}),
        ({"SLURM_JOB_ID": "8"}, {"SLURM_JOB_ID": "8", CUDA: "2,3"}, {CUDA: "3"}),
    ],
)
def test_a_launched_trial_keeps_what_a_scheduler_gave_it(here, there, seen):
    share = share_gpus(2, here, is_remote=True)[1]
    assert not share.own and share.hides_some and over_there(share.prefix(False), there) == seen


@pytest.mark.parametrize(
    ("runner", "command"), [("pytest", ()), ("command", (sys.executable, "test_a.py", "{name}"))]
)
def test_both_runners_choose_over_there(project, runner, command):
    project.write({"test_a.py": f"import os\nprint(os.environ['{CUDA}'], file=open('../seen', 'w'))"})
    launched = Project(project.root, sys.executable, (), ("env", f"{CUDA}=4,6"), (), project.environment)
    with RunnerFactory(launched, None, 2, runner, command).runners(threading.Event()) as (_, second):
        second.run(Trial(("test_a.py::test_a",)), Target(Run("")), 60)
    assert (project.root.parent / "seen").read_text() == "6\n" and second.abilities.hides_gpus


def test_more_than_rocm_shows_are_refused(tmp_path, monkeypatch):
    with pytest.raises(UnusableInput, match=f"{ROCR} lists only 2"):
        share_gpus(4, {ROCR: "4,5"}, is_remote=False)
    (tool := tmp_path / "rocm-smi").write_text("#!/bin/sh\necho 'GPU[0] : Card SKU: 1\nGPU[0] : GUID: 2'")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UnusableInput, match="rocm-smi lists only 1"):
        share_gpus(2, {}, is_remote=False)


@pytest.mark.parametrize(
    ("rows", "name"),
    [
        (["Card series: \t\tInstinct MI210", "Card model: \t\t0x0c34"], "Instinct MI210"),
        (["Card Series: \t\tAMD Radeon Graphics", "GFX Version: \t\tgfx950"], "AMD Radeon Graphics (gfx950)"),
        (["Card Series: \t\t", "Card Model: \t\t0x75a0"], "Unnamed AMD GPU"),
        (["Card Series: \t\tN/A", "GFX Version: \t\tgfx942"], "Unnamed AMD GPU (gfx942)"),
        ([], None),
    ],
)
def test_rocm_smis_listings(rows, name):
    listing = "=== Product Info ===\n" + "".join(f"GPU[0]\t\t: {row}\n" for row in rows)
    assert dict(NAME_QUERIES)["rocm-smi", "--showproductname"](listing) == name
