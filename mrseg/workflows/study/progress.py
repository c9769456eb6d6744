"""What a study's run tells its user as it goes, and at the end."""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import timedelta

from mrseg.workflows.study.job import Job


class Progress:
    """A line for each scan, which reads as well in a log as on a terminal."""

    def __init__(self, total: int, failures: dict[str, str], note: Callable[[str], None]) -> None:
        self.note = note
        self.total = total
        self.failures = dict(failures)  # by name; it starts with those that could not be planned
        self.segmented = 0
        self.doubtful = 0
        self._finished = 0
        self._start = time.monotonic()

    def finished(self, job: Job, failure: str | None) -> None:
        self._finished += 1
        lost = {job.name: failure} if failure else job.lost()
        failed = bool(failure) or len(lost) == len(job.parts)
        warnings = [] if failed else job.warnings()
        self.failures |= lost
        self.segmented += not failed
        self.doubtful += bool(warnings)
        line = f"[{self._finished}/{self.total}] {job.name} {'failed' if failed else 'done'}"
        if lost and not failed:
            line += f" without {', '.join(lost)}"
        if waiting := self.total - self._finished:
            seconds = (time.monotonic() - self._start) / self._finished * waiting
            line += f", about {timedelta(seconds=round(seconds))} left"
        self.note(line)
        for warning in warnings:
            self.note(f"    warning: {warning}")
