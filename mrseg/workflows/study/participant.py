"""The participant level: carrying out a plan, on this machine or through a scheduler."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from mrseg.core.resources import GB, usable_cores, usable_memory
from mrseg.core.signals import stop_signals_as_one_interrupt
from mrseg.errors import OptionError
from mrseg.io.bids import describe_derivative
from mrseg.io.failures import forget_failure, record_failure
from mrseg.io.patterns import remember_patterns
from mrseg.io.staging import check_writable, writing
from mrseg.workflows.study.job import Job
from mrseg.workflows.study.plan import Plan, Request
from mrseg.workflows.study.pool import Budget, run_locally
from mrseg.workflows.study.progress import Progress

# These names all mean "on this machine", where mrseg's own pool stands in for Nipype's.
_LOCAL_PLUGINS = ("MultiProc", "LegacyMultiProc", "Linear")


@dataclass(frozen=True, kw_only=True)
class Executor:
    """Where jobs run, and with how much."""

    plugin: str = "MultiProc"
    plugin_args: dict[str, Any] = field(default_factory=dict)
    cores: int | None = None
    memory_gb: float | None = None

    def __post_init__(self) -> None:
        if self.plugin not in _LOCAL_PLUGINS:
            from mrseg.workflows.study.cluster import check_plugin

            check_plugin(self.plugin)
            if self.memory_gb:
                raise OptionError(
                    f"--mem-gb limits this machine; ask {self.plugin} for memory in --plugin-args"
                )
            return
        for key, value in self.plugin_args.items():
            if (
                key not in ("n_procs", "memory_gb")
                or not isinstance(value, int | float)
                or value <= 0
            ):
                raise OptionError(
                    f"--plugin-args {key}={value}: {self.plugin} takes only n_procs and memory_gb, "
                    "above zero; for a cluster, add --plugin"
                )

    def run(self, jobs: list[Job], progress: Progress) -> None:
        if self.plugin in _LOCAL_PLUGINS:
            run_locally(jobs, self._budget(), progress)
            return
        from mrseg.workflows.study.cluster import submit

        threads = jobs[0].options.threads or 1  # or a job would take every core of its node
        limit = {"max_jobs": max(self.cores // threads, 1)} if self.cores else {}
        jobs = [job.with_threads(threads) for job in jobs]
        submit(jobs, self.plugin, limit | self.plugin_args, progress)

    def _budget(self) -> Budget:
        cores = (self.cores, self.plugin_args.get("n_procs"), self.plugin == "Linear")
        gigabytes = (self.memory_gb, self.plugin_args.get("memory_gb"))
        return Budget(
            min([usable_cores(), *(max(int(limit), 1) for limit in cores if limit)]),
            min([usable_memory(), *(limit * GB for limit in gigabytes if limit)]),
        )


def carry_out(request: Request, plan: Plan, executor: Executor, progress: Progress) -> None:
    """Run the pending jobs. An interrupt leaves no process, scratch file or partial result."""
    derivative = request.derivative
    for folder in filter(None, (derivative, request.work)):
        check_writable(folder)
        folder.mkdir(parents=True, exist_ok=True)
    with writing(derivative):
        describe_derivative(derivative)
        remember_patterns(derivative, request.patterns)
        for job in plan.current:
            for part in job.parts:
                forget_failure(derivative, part.name)
            job.tidy()
    for name, cause in plan.problems.items():
        record_failure(derivative, name, cause)
    if not plan.pending:
        return
    try:
        with stop_signals_as_one_interrupt():
            executor.run(plan.pending, progress)
    finally:
        for job in plan.pending:
            for each in (*job.parts, job):
                _remove_empty_folders(each)


def _remove_empty_folders(job: Job) -> None:
    with suppress(OSError):
        for folder in (job.folder, *job.folder.parents):
            if folder == job.derivative:
                break
            folder.rmdir()
