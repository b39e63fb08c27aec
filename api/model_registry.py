"""Knows which models exist and have workers, and resolves the model name in a request."""

import asyncio
import re
import time
from collections.abc import Collection

from shared.errors import StokerError, invalid
from shared.models.fleet import load_error, served_models
from shared.settings import ApiSettings
from shared.store.partitions.fleet_view import FleetView
from stoker.wire.fleet import ModelCard, WorkerStatus

MAX_NAME_LENGTH = 512
# Seconds for which a submit trusts the last list of models. A model stays known for weeks.
MODELS_CACHE_TIME = 60.0
# Seconds for which the list of workers is shared. Every waiting proxied request asks for it.
WORKERS_CACHE_TIME = 0.5


class ModelRegistry:
    def __init__(self, fleet: FleetView, settings: ApiSettings) -> None:
        self._fleet = fleet
        self._declared = settings.model
        self._default = settings.default_model
        self._aliases = dict(pair.split("=", 1) for pair in settings.alias)
        self._last_known: dict[str, ModelCard] = {}
        self._workers: list[WorkerStatus] = []
        self._served: set[str] = set()
        self._known_at = self._workers_at = 0.0
        self._reading_workers = asyncio.Lock()

    async def known(self) -> dict[str, ModelCard]:
        """The models that a worker has served lately, and those declared with --model."""
        cards = {card.id: card for card in await self._fleet.models()}
        for name in self._declared:
            cards.setdefault(name, ModelCard(id=name, root=name))
        self._last_known, self._known_at = cards, time.monotonic()
        return cards

    async def listed(self, allowed: Collection[str] | None = None) -> list[ModelCard]:
        """The known models, or those among them that are `allowed`, and their aliases.

        Clients often take the first, so the default model leads. The other models with a worker
        follow by name, LoRA adapters last, and then the rest, the most recently served first.
        """
        default, served = await self.default(), await self.served()

        def rank(card: ModelCard) -> tuple[bool, bool, bool, str]:
            name = card.id if card.id in served else ""
            return card.id != default, card.id not in served, bool(card.parent), name

        cards = sorted((await self.known()).values(), key=rank)
        known = {card.id: card for card in cards if not allowed or card.id in allowed}
        aliases = [
            known[model].model_copy(update={"id": alias})
            for alias, model in self._aliases.items()
            if model in known and alias not in known
        ]
        return [*known.values(), *aliases]

    async def is_served(self, model: str) -> bool:
        return model in await self.served()

    async def served(self) -> set[str]:
        """The models that have a worker which is ready for their jobs, or can swap to them."""
        await self._refresh_workers()
        return self._served

    async def loaded(self) -> set[str]:
        """The models that have a worker which is ready for their jobs now."""
        await self._refresh_workers()
        return {model for worker in self._workers for model in worker.ready_models}

    async def ready_workers(self, model: str) -> set[str]:
        await self._refresh_workers()
        return {worker.id for worker in self._workers if model in worker.ready_models}

    async def load_error(self, model: str, is_admin: bool) -> str | None:
        """Why the model failed to load, unless another worker serves it."""
        await self._refresh_workers()
        if not (error := load_error(model, self._workers)):
            return None
        # The cause can name files and hosts.
        return error if is_admin else f"{model} failed to load. An admin can see the cause."

    async def why_not_loaded(self, model: str, is_admin: bool) -> str | None:
        """A sentence on what the model's jobs wait for, or None if a worker is ready for them."""
        if await self.ready_workers(model):
            return None
        if not await self.is_served(model):
            return await self.load_error(model, is_admin) or f"No worker is ready for {model}."
        notice = f"A worker has to swap to {model}."
        loading = [each.loading_models for each in self._workers if model in each.unloaded_models]
        if not loading or not all(names and model not in names for names in loading):
            return notice
        other = loading[0][0] if is_admin else "another model"  # A key may not see every model.
        return f"{notice} The worker is loading {other} first."

    async def oldest_engine_version(self) -> str | None:
        """The oldest vLLM among the ready workers, since any of them may get a request."""
        await self._refresh_workers()
        versions = filter(
            None, (each.engine_version for each in self._workers if each.ready_models)
        )
        return min(versions, key=lambda each: [*map(int, re.findall(r"\d+", each))], default=None)

    async def resolve(
        self,
        name: str | None,
        allowed: Collection[str] | None,
        field_prefix: str = "",
        *,
        is_runpod_endpoint: bool = False,
    ) -> str:
        """The model that a name or an alias stands for, or the default model if there is no name.

        An error lists only the models that are `allowed`, and has `field_prefix` before `model`.
        """
        field = f"{field_prefix}model"
        if not (name := name or self._default):
            return await self._only_model(field, allowed)
        model = self._aliases.get(name, name)
        if model in self._last_known and time.monotonic() - self._known_at < MODELS_CACHE_TIME:
            return model
        if len(model) > MAX_NAME_LENGTH:
            raise invalid(f"A model's name has at most {MAX_NAME_LENGTH} characters.", field)
        known = await self.known()
        # While no model is known any name passes, so that jobs can queue before a GPU is up.
        if model in known or not known:
            return model
        names = ", ".join(sorted(card.id for card in await self.listed(allowed)))
        if is_runpod_endpoint:
            choice = names or "a model that the key may use"
            message = f"There is no endpoint `{name}`. Use {choice}, or give the API an --alias."
            raise StokerError(404, "model_not_found", message)
        # This is vLLM's wording, in which an alias is any name of a model.
        message = f"The model `{model}` does not exist. Valid aliases: {names or 'none'}."
        raise StokerError(404, "model_not_found", message, field)

    async def default(self) -> str | None:
        """The model of a request that names none, or None if a request must name one."""
        if self._default:
            return self._aliases.get(self._default, self._default)
        if len(known := await self.known()) == 1:
            return next(iter(known))
        workers = await self._fleet.workers()
        live = served_models(workers) or {model for worker in workers for model in worker.models}
        return live.pop() if len(live) == 1 else None

    async def _refresh_workers(self) -> None:
        async with self._reading_workers:
            if time.monotonic() - self._workers_at > WORKERS_CACHE_TIME:
                self._workers = await self._fleet.workers()
                self._served, self._workers_at = served_models(self._workers), time.monotonic()

    async def _only_model(self, field: str, allowed: Collection[str] | None) -> str:
        if model := await self.default():
            return model
        known = await self.known()
        names = ", ".join(sorted(name for name in known if not allowed or name in allowed))
        choice = f"Known: {names or 'none'}" if known else "No worker has been seen yet"
        raise invalid(f"Name the model in `{field}`, or set --default-model. {choice}.", field)
