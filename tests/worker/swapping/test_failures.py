from worker.swapping.engines import LoadError
from worker.swapping.failures import RETRY_SECONDS, RETRY_WHEN_ALONE_SECONDS, LoadFailures

ERROR = LoadError("Out of memory.")


def test_a_failed_model_is_tried_ever_more_seldom_and_reported_once():
    failures = LoadFailures("ab")
    assert failures.note_failure("b", ERROR, 0)
    assert (failures.loadable(RETRY_SECONDS - 1), failures.messages) == (["a"], {"b": str(ERROR)})
    assert failures.loadable(RETRY_SECONDS) == ["a", "b"]
    assert not failures.note_failure("b", ERROR, RETRY_SECONDS)
    assert failures.loadable(3 * RETRY_SECONDS - 1) == ["a"]
    failures.note_success("b")
    assert (failures.loadable(0), failures.messages) == (["a", "b"], {})


def test_a_model_that_has_loaded_before_is_never_given_up():
    failures = LoadFailures("a")
    failures.note_success("a")
    failures.note_failure("a", ERROR, 0)
    assert failures.loadable(0) == ["a"]
    failures.note_failure("a", ERROR, 0)
    assert (failures.loadable(1), failures.loadable(RETRY_WHEN_ALONE_SECONDS)) == ([], ["a"])
    assert not failures.all_failed_to_load


def test_models_that_have_all_failed_are_tried_again_in_the_order_given():
    models = list("abcdefgh")
    failures = LoadFailures(models)
    for model in reversed(models):
        failures.note_success(model)
        failures.note_failure(model, ERROR, 0)
        failures.note_failure(model, ERROR, 0)
    assert failures.loadable(RETRY_WHEN_ALONE_SECONDS) == models


def test_another_workers_failure_is_not_repeated_or_reported_again():
    first, second = LoadFailures("ab"), LoadFailures("ab")
    first.note_failure("b", ERROR, 0)
    second.set_shared({"b": first["b"]})
    assert not second.note_failure("b", LoadError("Out of memory by 2 GB."), 1)
    assert (second.loadable(RETRY_SECONDS - 1), second.messages) == (["a"], {"b": str(ERROR)})
    second.set_shared({})  # The first worker has loaded the model.
    assert (second.loadable(2), second.messages) == (["a", "b"], {})


def test_a_model_that_has_loaded_here_is_kept_if_it_fails_elsewhere():
    first, second = LoadFailures("ab"), LoadFailures("ab")
    first.note_failure("b", ERROR, 0)
    second.note_success("b")
    second.set_shared({"b": first["b"]})
    assert second.loadable(1) == ["a", "b"]
