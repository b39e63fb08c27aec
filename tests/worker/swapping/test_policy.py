import pytest

from stoker.wire.job import Priority
from worker.swapping.demand import Demand, ModelDemand
from worker.swapping.policy import MIN_STAY_SECONDS, SwapPolicy
from worker.turns import MAX_LINGER_SECONDS, Activity, SwapCost

INTERACTIVE, NORMAL, BULK = Priority
COST = SwapCost(job_seconds=4, load_seconds=30)
BUSY, IDLE = Activity([BULK], seconds_since_job=0), Activity([])
CHATTING = Activity([INTERACTIVE], seconds_since_job=0, seconds_since_interactive=0)


class Worker:
    """A worker that loaded the model `a` at time 0."""

    def __init__(self, peers=0, cost=COST):
        self.policy, self.peers, self.swapping_peers = SwapPolicy(), peers, 0
        self.cost = cost
        self.policy.begin_turn("a", 0)

    def see(self, now, **models):
        demands = {
            name: ModelDemand(each) if isinstance(each, Priority) else each
            for name, each in models.items()
        }
        self.policy.update(Demand(demands, self.peers, self.swapping_peers), self.cost, now)
        return self.policy

    def next(self, now, activity, **models):
        return self.see(now, **models).next_model(activity)

    def swap(self, model, now, finished=1, requeued=0):
        self.policy.end_turn(finished=finished, requeued=requeued)
        self.policy.begin_turn(model, now)


def backlog(seconds, other_workers, priority=BULK, wanted=1):
    return ModelDemand(priority, other_workers, wanted, seconds)


def test_a_backlog_keeps_the_gpu_for_sixteen_times_the_cost_of_a_swap():
    worker = Worker()
    assert worker.next(0, BUSY, a=BULK, b=BULK) is None
    assert worker.next(16 * 34 - 1, BUSY, a=BULK, b=BULK) is None
    assert worker.next(16 * 34 + 1, BUSY, a=BULK, b=BULK) == "b"


def test_an_idle_worker_swaps_at_once():
    assert Worker().next(2, IDLE, b=BULK) == "b"


def test_a_higher_background_priority_waits_as_long_as_the_swaps_would_take():
    worker = Worker()
    assert worker.next(100, BUSY, a=BULK, b=NORMAL) is None
    assert worker.next(161, BUSY, a=BULK, b=NORMAL) == "b"


def test_a_chat_ends_a_background_turn_at_once_and_requeues_its_jobs():
    worker = Worker()
    assert worker.next(0.1, BUSY, a=BULK, b=BULK, c=INTERACTIVE) == "c"
    assert (
        worker.policy.may_requeue_for("c", has_progressed=False),
        worker.policy.may_requeue_for("b", has_progressed=False),
    ) == (True, False)


def test_two_models_with_chats_take_short_turns():
    worker = Worker()
    assert worker.next(60, CHATTING, a=INTERACTIVE, b=INTERACTIVE) is None
    assert worker.next(65, CHATTING, a=INTERACTIVE, b=INTERACTIVE) == "b"


def test_a_model_stays_for_a_conversations_next_message():
    worker = Worker()
    assert worker.next(100, Activity([], 59, 59), b=BULK) is None
    assert worker.next(102, Activity([], 61, 61), b=BULK) == "b"


def test_a_starved_model_gets_a_turn_that_chats_do_not_cut_short():
    worker, starved_at = Worker(), 2 * COST.long_turn + 1
    assert worker.next(0, CHATTING, a=INTERACTIVE, b=BULK) is None
    assert worker.next(starved_at, CHATTING, a=INTERACTIVE, b=BULK) == "b"
    assert worker.policy.reconsider("b") == "b"
    worker.swap("b", starved_at)
    assert worker.next(starved_at + 59, BUSY, a=INTERACTIVE, b=BULK) is None
    assert worker.next(starved_at + 61, BUSY, a=INTERACTIVE, b=BULK) == "a"
    assert not worker.policy.may_requeue_for("a", has_progressed=False)
    assert not worker.policy.may_requeue_for("a", has_progressed=True)
    worker.see(starved_at + 62, b=BULK, c=INTERACTIVE)  # The first chat for c waits for one job.
    assert not worker.policy.may_requeue_for("c", has_progressed=False)
    assert worker.policy.may_requeue_for("c", has_progressed=True)


def lingers_for(worker, now):
    """The pause in a's chats after which the worker swaps to b's bulk jobs."""
    return next(n for n in range(2, 999) if worker.next(now, Activity([], n, n), b=BULK))


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        ([(0, 8)], 10),
        ([(1, 7)] * 2, 20),
        ([(0, 8)] * 7, MAX_LINGER_SECONDS),
        ([(8, 8)], 4),
        ([(0, 8), (8, 0)], 4),
    ],
)
def test_each_wasted_background_turn_doubles_the_pause_that_chats_must_leave(turns, expected):
    worker, now = Worker(cost=SwapCost(job_seconds=10, load_seconds=2)), 0
    for finished, requeued in turns:
        worker.see(now, b=BULK)
        worker.swap("b", now)
        worker.see(now := now + 5, a=INTERACTIVE, b=BULK)
        worker.swap("a", now, finished, requeued)
    assert lingers_for(worker, now + 2) == expected


def test_an_abandoned_start_is_not_repeated_in_a_pause_of_the_same_length():
    worker = Worker(cost=SwapCost(job_seconds=10, load_seconds=2))
    worker.see(0, b=BULK).note_abandoned_start("b", lost_seconds=11)
    assert lingers_for(worker, 20) == 22
    assert worker.next(21, Activity([], 2, 2), b=INTERACTIVE) == "b"  # A chat is not delayed.


def test_a_start_whose_queue_stays_empty_is_given_up_for_a_model_with_jobs():
    worker = Worker()
    worker.see(0, b=INTERACTIVE).end_turn(finished=1)
    assert worker.see(2, a=BULK).reconsider("b") == "b"  # The client may try again.
    assert worker.see(4).reconsider("b") == "b"
    assert worker.see(4, a=BULK).reconsider("b") == "a"


def test_turns_in_which_no_job_ends_do_not_hide_starvation():
    worker = Worker()
    for now in range(0, int(2 * COST.long_turn), 100):
        worker.see(now, b=BULK)
        worker.swap("b", now)
        worker.see(now + 10, a=INTERACTIVE, b=BULK)
        assert worker.policy.may_requeue_for("a", has_progressed=False)
        worker.swap("a", now + 10, finished=0)
    worker.see(now + 100, a=INTERACTIVE, b=BULK)
    worker.swap("b", now + 100)
    assert not worker.see(now + 110, a=INTERACTIVE, b=BULK).may_requeue_for(
        "a", has_progressed=False
    )


@pytest.mark.parametrize(
    ("models", "expected"),
    [
        ({"a": BULK, "b": BULK}, "b"),
        ({"a": BULK}, "a"),
        ({"a": INTERACTIVE, "b": BULK}, "a"),
        ({"b": BULK, "c": INTERACTIVE}, "c"),
        ({"b": INTERACTIVE, "c": INTERACTIVE}, "b"),
    ],
)
def test_a_swap_under_way_yields_only_to_a_chat_or_when_its_jobs_are_gone(models, expected):
    assert Worker().see(1, **models).reconsider("b") == expected


def test_a_model_that_another_worker_has_causes_no_swap():
    assert Worker(peers=1).next(99, BUSY, a=BULK, b=backlog(5, 1, INTERACTIVE)) is None


def test_a_worker_that_others_can_replace_takes_a_model_without_a_worker():
    worker = Worker(peers=1)
    assert worker.next(1, BUSY, a=backlog(900, 1), b=BULK) is None  # An idle worker goes first.
    assert worker.next(2.1, BUSY, a=backlog(900, 1), b=BULK) == "b"


def test_chats_keep_the_workers_that_they_need():
    def choice(wanted):
        return Worker(peers=3).next(99, CHATTING, a=backlog(0, 2, None, wanted), b=backlog(900, 1))

    assert (choice(wanted=3), choice(wanted=2)) == (None, "b")


def test_at_most_half_of_the_workers_swap_at_once_except_for_a_chat():
    worker = Worker(peers=3)
    worker.swapping_peers = 2
    assert worker.next(99, IDLE, b=BULK) is None
    assert worker.next(99, IDLE, b=INTERACTIVE) == "b"


@pytest.mark.parametrize(("seconds", "expected"), [((9_000, 3_000), 6), ((500, 50_000), 1)])
def test_a_fleet_settles_in_proportion_to_the_backlogs(seconds, expected):
    loaded, swaps = ["a"] * 8, 0
    for number in [*range(8)] * 5:
        own = loaded[number]
        other = "b" if own == "a" else "a"
        lengths = dict(zip("ab", seconds, strict=True))
        demand = {
            "a": backlog(lengths[own], loaded.count(own) - 1),
            "b": backlog(lengths[other], loaded.count(other)),
        }
        worker = Worker(peers=7)
        worker.see(0, **demand)
        if worker.next(MIN_STAY_SECONDS, BUSY, **demand):
            loaded[number], swaps = other, swaps + 1
    assert (loaded.count("a"), swaps) == (expected, 8 - expected)


def test_a_worker_reports_that_it_lingers_only_until_the_pause_is_long_enough():
    worker = Worker()
    for now, is_lingering in ((5, True), (59, True), (61, False)):
        worker.next(now, Activity([], now, now), b=BULK)
        assert worker.policy.is_lingering is is_lingering
