import pytest
from pydantic import TypeAdapter

from shared.fleet import Speed, WorkerState, workers_wanted


@pytest.mark.parametrize(
    ("jobs", "rates", "wanted"),
    [(0, [], 0), (0, [5], 0), (900, [], 1), (900, [0, 0], 2), (10, [5], 1), (9_000, [4, 6], 6)],
)
def test_workers_wanted_follows_the_backlog_and_the_measured_speed(jobs, rates, wanted):
    speeds = [Speed(tokens_per_second=0, jobs_per_second=rate) for rate in rates]
    assert workers_wanted(jobs, speeds) == wanted


def test_a_state_from_a_newer_worker_reads_as_not_ready():
    assert TypeAdapter(WorkerState).validate_json('"hung"') is WorkerState.WAITING
