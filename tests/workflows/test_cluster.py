"""`mrseg run --plugin`, against mock schedulers on a PATH of their own, by a mock clock."""

import json
import os
import sys
from pathlib import Path

import pytest

from mrseg.cli import main
from mrseg.workflows.study.cluster import watch

COMMANDS = ("sbatch", "squeue", "scancel", "qsub", "qstat", "qdel", "bsub", "bjobs", "bkill")
LIMIT = "sbatch: error: AssocMaxSubmitJobLimit"
TOO_LONG = (
    "sbatch: error: QOSMaxWallDurationPerJobLimit\nsbatch: error: Batch job submission failed: "
    "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
)


class Clock:
    seconds = 0

    def monotonic(self):
        return self.seconds

    def sleep(self, seconds):
        self.seconds += seconds
        assert self.seconds < 2000, "it would wait for ever"


class Run:
    """What a run returned and said, and what the scheduler saw of it."""

    def __init__(self, code, said, seconds, state, out):
        self.code, self.said, self.seconds, self.state, self.out = code, said, seconds, state, out
        self.fates = [job["fate"][0] for job in state["jobs"]]
        self.scratch = [path for path in out.rglob(".*") if path.is_dir()]

    def calls(self, command):
        return [words for name, *words in self.state["calls"] if name == command]


@pytest.fixture
def cluster(tmp_path, plant, brain_files, monkeypatch, capsys):
    """Runs a study of so many scans. Keywords set the mock scheduler's state."""
    folder, clock = tmp_path / "bin", Clock()
    folder.mkdir()
    source = Path(__file__).with_name("mock_scheduler.py").read_text()
    for name in COMMANDS:
        (folder / name).write_text(f"#!{sys.executable} -IS\n{source}")
        (folder / name).chmod(0o755)
    for name in [name for name in os.environ if name.startswith(("SLURM", "SQUEUE", "SCANCEL"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", str(folder))  # so that no real scheduler can be reached
    monkeypatch.setattr(watch, "time", clock)
    monkeypatch.chdir(tmp_path)

    def run(scans, *arguments, plugin="SLURM", flags=(), out="out", **settings):
        names = [f"sub-{number}/anat/sub-{number}_T1w.nii.gz" for number in range(scans)]
        if "--longitudinal" in flags:
            names = [f"sub-0/ses-{n}/anat/sub-0_ses-{n}_T1w.nii.gz" for n in range(scans)]
        else:
            flags = ["--no-atlas", *flags]
        study = plant(*names, like=brain_files[0])
        state = {"jobs": [], "calls": [], "fates": [], "refusals": [], "limit": 99, "most": 0}
        state |= dict.fromkeys(("answer", "silences", "really_run", "interrupt_at"))
        (folder / "state.json").write_text(json.dumps(state | {"pid": os.getpid()} | settings))
        words = ["run", str(study), out, "participant", "--no-report", *flags]
        words += [word for argument in arguments for word in ("--plugin-args", argument)]
        code = main([*words, "--plugin", plugin])
        state = json.loads((folder / "state.json").read_text())
        return Run(code, capsys.readouterr().err, clock.seconds, state, tmp_path / out)

    return run


@pytest.mark.parametrize(("plugin", "out"), [("SLURM", "it's 100%j $out"), ("PBS", "out")])
def test_a_job_gives_the_bytes_of_a_local_run(cluster, brain_files, tmp_path, plugin, out):
    from mrseg import segment

    run = cluster(1, plugin=plugin, out=out, really_run=True)
    assert (run.code, run.fates, run.scratch) == (0, ["COMPLETED"], []), run.said
    result = segment(brain_files[0], no_atlas=True, no_report=True)
    local = result.save(tmp_path / "local", stem="sub-0")
    maps = [path for path in local.values() if "probseg.nii" in path.name]
    assert maps
    for path in maps:
        assert (run.out / "sub-0/anat" / path.name).read_bytes() == path.read_bytes()


def test_the_users_settings_reach_sbatch(cluster, tmp_path):
    (tmp_path / "head.sh").write_text("\ufeff#!/bin/bash\r\nmodule load python\r\n")
    arguments = ("sbatch_args=--time=5 --comment='a b'", "template=head.sh", "sbatch_arg=1")
    run = cluster(1, *arguments, plugin="SLURMGraph", flags=("--omp-nthreads", "2"))
    ((*_, time, comment, cores, script),) = run.calls("sbatch")
    assert (time, comment, cores) == ("--time=5", "--comment=a b", "--cpus-per-task=2")
    assert Path(script).read_bytes().startswith(b"#!/bin/bash\nmodule load python\n")
    assert "sbatch_arg has no effect" in run.said


def test_one_question_a_minute_serves_all_jobs(cluster):
    run = cluster(12, fates=[["PENDING"] * 10 + ["COMPLETED"]] * 12)
    assert (run.code, run.fates) == (0, ["COMPLETED"] * 12)
    assert 600 <= run.seconds < 660
    assert len(run.calls("squeue")) <= 11


@pytest.mark.parametrize("plugin", ["SLURM", "PBS", "LSF"])
def test_dead_jobs_are_waited_for_together_and_keep_their_logs(cluster, plugin):
    deaths = [["RUNNING", state] for state in ("OUT_OF_MEMORY", "TIMEOUT", "forgotten")]
    run = cluster(4, plugin=plugin, fates=deaths, out="my-own-exp")
    assert (run.code, run.fates[3], run.scratch) == (1, "COMPLETED", [])
    assert 60 + 65 <= run.seconds < 60 + 2 * 65
    assert "Failed: 3" in run.said
    assert run.said.count("its last words)") == 3
    assert plugin != "SLURM" or "(OUT_OF_MEMORY: its last words)" in run.said
    assert "loading modules" in (run.out / "logs/sub-2_failed.txt").read_text()


def test_neither_a_silent_controller_nor_requeuing_ends_a_job(cluster):
    fate = ["RUNNING", "PREEMPTED", "REQUEUED", "PENDING", "RUNNING", "COMPLETED"]
    run = cluster(1, silences=5, fates=[fate])
    assert (run.code, run.fates) == (0, ["COMPLETED"])
    assert run.said.count("Socket timed out") == 1


SETTINGS = [
    ((), {}),
    (("sbatch_args=--parsable",), {}),
    (("sbatch_args=--clusters=east,west",), {}),
    ((), {"SLURM_CLUSTERS": "east"}),
    ((), {"SQUEUE_ACCOUNT": "other", "SQUEUE_STATES": "RUNNING", "SCANCEL_STATE": "RUNNING"}),
]


@pytest.mark.parametrize(("arguments", "environment"), SETTINGS)
def test_live_jobs_are_found_and_cancelled_anywhere(cluster, monkeypatch, arguments, environment):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    run = cluster(2, *arguments, fates=[["PENDING"] * n + ["COMPLETED"] for n in (1, 5)])
    assert (run.code, run.fates) == (0, ["COMPLETED"] * 2), run.said
    run = cluster(4, *arguments, interrupt_at=3)  # which comes as the third is being submitted
    assert (run.code, run.fates, run.scratch) == (130, ["CANCELLED"] * 3, [])


@pytest.mark.parametrize("plugin", ["PBS", "LSF"])
def test_an_interrupt_cancels_other_schedulers_jobs(cluster, plugin):
    run = cluster(3, plugin=plugin, interrupt_at=2)
    assert (run.code, run.fates, run.scratch) == (130, ["CANCELLED"] * 2, [])


@pytest.mark.parametrize(
    ("answer", "arguments", "code"),
    [
        ("You have 9000 hours left\nSubmitted batch job {number}\nHave a good day", (), 0),
        ("queued as #{number}", (r"jobid_re=queued as #(\d+)",), 0),
        ("queued as #{number}", (), 1),
    ],
)
def test_a_sites_own_sbatch(cluster, answer, arguments, code):
    run = cluster(2, *arguments, answer=answer, fates=[["PENDING"] * 4 + ["COMPLETED"]] * 2)
    assert (run.code, len(run.fates)) == (code, 1 if code else 2), run.said


@pytest.mark.parametrize("plugin", ["SLURM", "SLURMGraph", "PBS"])
def test_at_a_submit_limit_the_rest_wait(cluster, plugin):
    run = cluster(5, plugin=plugin, limit=2)
    assert (run.code, len(run.fates)) == (0, 5), run.said
    assert "CANCELLED" not in run.fates
    assert run.said.count("QOSMaxSubmitJobPerUserLimit") == 1
    assert len(run.calls("sbatch")) < 15


def test_a_queue_that_other_jobs_fill_is_waited_for_but_not_for_ever(cluster):
    assert cluster(1, refusals=[LIMIT] * 10).code == 0
    run = cluster(1, "submit_timeout=300", refusals=[LIMIT] * 10)
    assert (run.code, run.scratch) == (1, [])
    assert run.said.splitlines()[-1].endswith(LIMIT)


@pytest.mark.parametrize("plugin", ["SLURM", "SLURMGraph", "PBS", "PBSGraph", "LSF"])
def test_a_refusal_of_everything_is_an_error_in_the_schedulers_words(cluster, plugin):
    run = cluster(2, plugin=plugin, refusals=[TOO_LONG] * 99)
    assert (run.code, run.fates, run.scratch) == (1, [], [])
    assert "QOSMaxWallDurationPerJobLimit" in run.said.splitlines()[-1]
    assert run.seconds < 10


def test_a_later_refusal_lets_the_accepted_jobs_finish(cluster):
    run = cluster(3, refusals=[None, *["account has expired"] * 99])
    assert (run.code, run.fates) == (1, ["COMPLETED"])
    assert "sub-0 done" in run.said
    assert run.said.splitlines()[-1].endswith("refused sub-1: account has expired")


def test_max_jobs_holds(cluster):
    run = cluster(4, "max_jobs=2")
    assert (run.code, len(run.fates), run.state["most"]) == (0, 4, 2)


@pytest.mark.parametrize("plugin", ["SLURMGraph", "PBSGraph"])
def test_a_graph_plugin_queues_every_job_and_returns(cluster, plugin):
    run = cluster(3, "max_jobs=1", plugin=plugin)
    assert (run.code, run.fates, run.seconds) == (0, ["PENDING"] * 3, 0)
    assert all(Path(job["script"]).exists() for job in run.state["jobs"])
    assert "Handed 3 jobs" in run.said


def test_a_plugin_that_is_no_batch_system_is_left_to_nipype(cluster, monkeypatch):
    from nipype.pipeline import plugins

    monkeypatch.setattr(plugins, "IPythonPlugin", plugins.LinearPlugin)
    run = cluster(2, plugin="IPython")
    assert (run.code, run.scratch) == (0, []), run.said
    assert len(list(run.out.glob("sub-*/anat/*_dseg.nii.gz"))) == 2


@pytest.mark.parametrize("argument", ["max_jobs=0", "status_interval=-1", "max_tries=many"])
def test_a_bad_pace_is_refused(cluster, argument):
    run = cluster(1, argument)
    assert (run.code, run.state["calls"], run.scratch) == (2, [], [])
    assert argument in run.said


def test_a_machine_without_slurm(cluster, tmp_path):
    (tmp_path / "bin/sbatch").unlink()
    run = cluster(1)
    assert (run.code, run.scratch) == (1, [])
    assert "sbatch is not on the PATH" in run.said


def test_a_persons_visits_are_one_job(cluster):
    run = cluster(3, flags=["--longitudinal"])
    assert run.code == 0 and len(run.calls("sbatch")) == 1
    assert "[1/1] sub-0 done" in run.said
