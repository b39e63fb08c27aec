"""Remembers the models that failed to load, and says when to try each again. No I/O."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from shared.models.fleet import load_cause
from worker.swapping.engines import LoadError

# Each try takes the GPU from the other models, so this delay is long, and doubles each time.
RETRY_SECONDS = 600.0
# The delay for a model that has loaded before, when no other model can use the GPU.
RETRY_WHEN_ALONE_SECONDS = 30.0


@dataclass(frozen=True, slots=True)
class Failure:
    message: str
    failed_at: float  # by time.monotonic(), which all processes of a machine share
    delay: float  # seconds until the next try


class LoadFailures:
    def __init__(self, models: Iterable[str]) -> None:
        self._models = list(models)
        self._failures: dict[str, Failure] = {}
        self._shared: dict[str, Failure] = {}  # from the other workers of the same command
        self._have_loaded: set[str] = set()

    def __getitem__(self, model: str) -> Failure | None:
        """The model's latest failure, on this worker or on one that shares its failures."""
        known = filter(None, (self._failures.get(model), self._shared.get(model)))
        return max(known, key=lambda each: each.failed_at, default=None)

    @property
    def messages(self) -> dict[str, str]:
        """The cause for each model that is not being tried again at once."""
        failures = {model: self[model] for model in self._models}
        return {model: each.message for model, each in failures.items() if each and each.delay}

    @property
    def all_failed_to_load(self) -> bool:
        """Whether every model has failed, and none has ever loaded."""
        return not self._have_loaded and len(self.messages) == len(self._models)

    def note_success(self, model: str) -> None:
        self._have_loaded.add(model)
        self._failures.pop(model, None)
        self._shared.pop(model, None)

    def set_shared(self, failures: Mapping[str, Failure]) -> None:
        """Take over other workers' failures, except for the models that have loaded here."""
        self._shared = {m: each for m, each in failures.items() if m not in self._have_loaded}

    def note_failure(self, model: str, error: LoadError, now: float) -> bool:
        """Record a failure. Returns whether its cause is new, and so should be logged."""
        earlier = self[model]
        if earlier and now - earlier.failed_at < earlier.delay and model in self._shared:
            return False  # Another worker tried at the same time, and has logged its failure.
        may_be_transient = error.was_killed or model in self._have_loaded
        delay = max(RETRY_SECONDS, 2 * earlier.delay if earlier else 0)
        self._failures[model] = Failure(
            str(error), now, 0 if may_be_transient and not earlier else delay
        )
        return not earlier or load_cause(earlier.message) != load_cause(str(error))

    def loadable(self, now: float) -> list[str]:
        """The models that may be loaded now, in the order in which they were given."""

        def is_due(model: str, delay: float | None = None) -> bool:
            failure = self[model]
            return not failure or now - failure.failed_at >= (delay or failure.delay)

        if due := [each for each in self._models if is_due(each)]:
            return due
        have_loaded = (each for each in self._models if each in self._have_loaded)
        return [each for each in have_loaded if is_due(each, RETRY_WHEN_ALONE_SECONDS)]
