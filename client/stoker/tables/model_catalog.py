"""What the API knows of its models: the path that each was loaded from, and its limits."""

from stoker import calls
from stoker.connection import Connection
from stoker.errors import ClientError
from stoker.messages import option


class ModelCatalog:
    def __init__(self, connection: Connection) -> None:
        self.status = connection.send(calls.status())
        cards = connection.send(calls.models()).data
        self._names = sorted(card.id for card in cards)
        # Leave out a model that the API's --model declares, and that no worker has served yet.
        self._cards = {card.id: card for card in cards if card.created or card.max_model_len}

    @property
    def paths(self) -> dict[str, str]:
        """For each model and alias, the repository or folder that its engine loaded."""
        return {name: card.root or name for name, card in self._cards.items()}

    def reject_unknown(self, name: str) -> None:
        """Raise if the API would fail every request for this model.

        An API that knows no model yet accepts any name, so that work can wait for the first worker.
        """
        if self._names and name not in self._names:
            raise ClientError(
                f"{option('model')}: the model `{name}` does not exist, or is not allowed for this "
                f"key. Known models: {', '.join(self._names)}."
            )

    def path_of(self, name: str | None) -> str | None:
        """The path of the model that would answer a request now, or None if the model is unknown.

        Raises if that cannot be told, so that an update does not run every row again for nothing.
        """
        if not self._cards:
            raise ClientError(
                f"No worker has served a model yet, so {option('update')} cannot tell which "
                "answers still hold. Start a worker first."
            )
        if not (name := name or self.status.default_model):
            known = ", ".join(self._cards)
            raise ClientError(f"Name the model with {option('model')}. Known models: {known}.")
        return (card.root or name) if (card := self._cards.get(name)) else None

    def context_length(self, name: str | None) -> int | None:
        card = self._cards.get(name or self.status.default_model or "")
        return card.max_model_len if card else None

    def max_jobs_per_second(self, name: str | None) -> float | None:
        paths = self.paths
        wanted = paths.get(name or self.status.default_model or "")
        serving = (each for each in self.status.models if paths.get(each.model, "") == wanted)
        return next(filter(None, (each.max_jobs_per_second for each in serving)), None)
