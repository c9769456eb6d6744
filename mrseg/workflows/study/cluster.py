"""Jobs through one of Nipype's plugins, such as SLURM: one node, and so one batch job, a scan."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from nipype import Node, Workflow
from nipype.interfaces.base import BaseInterfaceInputSpec, SimpleInterface, TraitedSpec, traits
from nipype.pipeline import plugins
from nipype.pipeline.plugins.base import GraphPluginBase, SGELikeBatchManagerBase

from mrseg.errors import MrsegError, OptionError
from mrseg.workflows.study.interrupts import interrupt_held
from mrseg.workflows.study.job import Job, last_line, silence_nipype
from mrseg.workflows.study.progress import Progress

_CANCEL_COMMANDS = {
    "SLURMPlugin": "scancel",
    "SGEPlugin": "qdel",
    "PBSPlugin": "qdel",
    "LSFPlugin": "bkill",
    "OARPlugin": "oardel",
    "CondorPlugin": "condor_rm",
}
# Nipype asks the scheduler about each job in turn, every two seconds.
_JOBS_AT_ONCE = 100
_SECONDS_TO_CANCEL = 60
_SECONDS_TO_APPEAR = 65  # NFS may hide a new file for a minute


class _RunJobInputSpec(BaseInterfaceInputSpec):
    job = traits.Instance(Job, mandatory=True)


class _RunJobOutputSpec(TraitedSpec):
    failure = traits.Str(desc="why the scan failed; empty if it did not")


class _RunJob(SimpleInterface):
    input_spec = _RunJobInputSpec
    output_spec = _RunJobOutputSpec

    def _run_interface(self, runtime: Any) -> Any:
        self._results["failure"] = self.inputs.job.run() or ""
        return runtime


def plugin_class(name: str) -> Any:
    known = {
        key.removesuffix("Plugin"): value
        for key, value in vars(plugins).items()
        if key.endswith("Plugin")
    }
    del known["Debug"]  # it runs nothing
    if name not in known:
        raise OptionError(
            f"--plugin {name}: Nipype has no such plugin; use {', '.join(sorted(known))}"
        )
    return known[name]


def submit(jobs: Sequence[Job], plugin: str, arguments: dict[str, Any], progress: Progress) -> None:
    """Run every job, or with a graph plugin, queue them all and return."""
    silence_nipype()
    os.environ.setdefault("LOGNAME", "mrseg")  # Nipype names batch jobs after it
    work = jobs[0].work or jobs[0].derivative
    if not re.fullmatch(r"[\w/.,:+@=-]+", str(work)):
        raise OptionError(
            f"{work}: Nipype hands this path to a shell unquoted; give -w a shared folder "
            "without spaces or punctuation"
        )
    batch = _Batch(jobs, Path(tempfile.mkdtemp(prefix=".batch-", dir=work)), progress)
    try:
        batch.run(plugin_class(plugin), arguments)
    except Exception as error:
        if batch.unfinished:  # otherwise Nipype only repeats a failure that has been reported
            raise MrsegError(f"--plugin {plugin}: {batch.complaint() or error}") from error
    finally:
        batch.close()


def _slurm_has(number: int) -> bool:
    """Nipype takes a busy controller's silence for the job's end."""
    answer = subprocess.run(
        ["squeue", "--noheader", "--jobs", str(number)], capture_output=True, text=True, check=False
    )
    if answer.returncode:
        return "Invalid job id" not in answer.stderr
    return bool(answer.stdout.strip())


class _Batch:
    def __init__(self, jobs: Sequence[Job], folder: Path, progress: Progress) -> None:
        self._folder = folder
        self._progress = progress
        self._runner: Any = None
        self._queued = False
        # By node name, which the scheduler shows. The index keeps it unique.
        self.unfinished = {
            re.sub(r"[^A-Za-z0-9]", "_", f"{job.name}_{index}"): job
            for index, job in enumerate(jobs)
        }

    def run(self, plugin: Any, arguments: dict[str, Any]) -> None:
        waits = not issubclass(plugin, GraphPluginBase)
        defaults = {"max_jobs": _JOBS_AT_ONCE}  # SLURMGraph ignores it, but fails with no arguments
        callback = {"status_callback": self._on_status} if waits else {}
        self._runner = plugin(plugin_args=defaults | arguments | callback)
        # Nipype's own raises on a job that left no result, which would end the whole run.
        self._runner._report_crash = lambda node, result=None: None
        if isinstance(self._runner, SGELikeBatchManagerBase):
            self._runner._submit_job = interrupt_held()(self._runner._submit_job)
        if isinstance(self._runner, plugins.SLURMPlugin):
            self._runner._is_pending = _slurm_has
        workflow = Workflow("mrseg", base_dir=str(self._folder))
        workflow.config["execution"] = {
            "crashdump_dir": str(self._folder),
            "create_report": False,
            "job_finished_timeout": arguments.get("job_finished_timeout", _SECONDS_TO_APPEAR),
        }
        for name, job in self.unfinished.items():
            node = Node(_RunJob(job=job), name, n_procs=job.options.threads)
            if job.options.threads != 1:
                node.plugin_args = {"sbatch_args": f" --cpus-per-task={job.options.threads}"}
            workflow.add_nodes([node])
        workflow.run(self._runner)
        if not waits:
            self._queued = True
            self._progress.note(
                f"Handed {len(self.unfinished)} jobs to the scheduler. When they have ended, "
                f"the group step lists what is missing, and {self._folder} can be removed."
            )

    def complaint(self) -> str | None:
        """Why SLURM refuses our jobs, if it does. Nipype drops what `sbatch` says."""
        if not isinstance(self._runner, plugins.SLURMPlugin):
            return None
        if not shutil.which("sbatch"):
            return "sbatch is not on the PATH; run this on the cluster's login node"
        answer = subprocess.run(
            ["sbatch", "--test-only", *shlex.split(self._runner._sbatch_args or "")],
            input=f"{self._runner._template}\ntrue\n",
            capture_output=True,
            text=True,
            check=False,
        )
        return " ".join(answer.stderr.split()) if answer.returncode else None

    def _on_status(self, node: Node, status: str) -> None:
        if status == "start":
            return
        job = self.unfinished[node.name]
        if status == "end":
            failure = node.result.outputs.failure or None
        else:
            log = self._scheduler_log(node)
            failure = job.fail(
                f"{job.scans[0]}: its job ended without a result, as when it is cancelled or runs "
                f"out of memory or time ({last_line(log) or 'it left no message'}); run it again",
                log,
            )
        job.tidy()
        shutil.rmtree(node.output_dir(), ignore_errors=True)
        del self.unfinished[node.name]
        self._progress.finished(job, failure)

    def _submitted(self) -> dict[Any, str]:
        """Node folders by the scheduler's job number. Nipype has no public way to ask."""
        batched = isinstance(self._runner, SGELikeBatchManagerBase)
        return dict(self._runner._pending) if batched else {}

    def _scheduler_log(self, node: Node) -> str:
        numbers = [key for key, folder in self._submitted().items() if folder == node.output_dir()]
        logs = [log for number in numbers for log in self._folder.glob(f"*/batch/*-{number}.out")]
        return "".join(log.read_text(errors="replace") for log in logs)

    def close(self) -> None:
        """Cancel whatever the scheduler still has, and clear up after it."""
        if self._queued:
            return
        numbers = list(self._submitted())
        command = _CANCEL_COMMANDS.get(type(self._runner).__name__)
        if numbers and command:
            with suppress(OSError, RuntimeError):
                subprocess.run([command, *map(str, numbers)], check=False)
                deadline = time.monotonic() + _SECONDS_TO_CANCEL
                while any(map(self._runner._is_pending, numbers)) and time.monotonic() < deadline:
                    time.sleep(1)
        for job in self.unfinished.values():
            job.tidy()
        shutil.rmtree(self._folder, ignore_errors=True)
