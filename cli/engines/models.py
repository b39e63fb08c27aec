"""The models of `--model`, each with its arguments for vLLM, and what those arguments imply."""

import argparse
import json
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from cli.engines.config_file import config_arguments
from shared.errors import FatalError

MAX_SHARED_UTILIZATION = 0.5
# The flags that multiply an engine's GPUs, by their short forms.
_PARALLEL_FLAGS = {
    "-tp": "--tensor-parallel-size",
    "-pp": "--pipeline-parallel-size",
    "-pcp": "--prefill-context-parallel-size",
    "-dp": "--data-parallel-size",
    "-dpl": "--data-parallel-size-local",
}


@dataclass(frozen=True, slots=True)
class ModelSpec:
    name: str
    arguments: Sequence[str]
    config_arguments: Sequence[str] = ()  # from vLLM's --config file; `arguments` override them

    def has_flag(self, *flags: str) -> bool:
        return any(each.partition("=")[0] in flags for each in self._normalized())

    @property
    def shares_gpu(self) -> bool:
        """Whether the user has limited the engine so that a second one like it fits on the GPU."""
        return bool((self._parse().gpu_memory_utilization or 1) <= MAX_SHARED_UTILIZATION)

    @property
    def served_names(self) -> list[str]:
        """The names that vLLM will list: the model's, and then those of its LoRA adapters."""
        options = self._parse()
        return [*(options.served_model_name or [self.name]), *map(_lora_name, options.lora_modules)]

    @property
    def gpu_count(self) -> int:
        """The GPUs that the engine takes on this machine."""
        sizes = self._parse()
        per_replica: int = (sizes.tensor_parallel_size or 1) * (sizes.pipeline_parallel_size or 1)
        per_replica *= sizes.prefill_context_parallel_size or 1
        if sizes.nnodes > 1:
            return max(1, int((sizes.data_parallel_size or 1) * per_replica // sizes.nnodes))
        replicas: int = sizes.data_parallel_size_local or sizes.data_parallel_size or 1
        return max(1, replicas * per_replica)

    def _normalized(self) -> list[str]:
        return [_normalize(each) for each in (*self.config_arguments, *self.arguments)]

    def _parse(self) -> argparse.Namespace:
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
        parser.add_argument("--served-model-name", nargs="+")
        parser.add_argument("--lora-modules", nargs="+", default=[])
        parser.add_argument("--gpu-memory-utilization", "--device-memory-utilization", type=float)
        parser.add_argument("--nnodes", type=int, default=1)
        for flag in _PARALLEL_FLAGS.values():
            parser.add_argument(flag, type=int)
        try:
            return parser.parse_known_args(self._normalized())[0]
        except argparse.ArgumentError as error:
            raise FatalError(f"vLLM's arguments for {self.name}: {error}.") from None


def model_specs(
    names: Sequence[str], model_args: Sequence[str], common: Sequence[str]
) -> list[ModelSpec]:
    """Give each model the `common` arguments, and then its own from --model-args, which win."""
    arguments = {name: [*common] for name in names}
    for pair in model_args:
        if not (name := next((each for each in names if pair.startswith(f"{each}=")), None)):
            given = pair.partition("=")[0]
            raise FatalError(
                f"--model-args: {given} is not a --model. Name one of: {', '.join(names)}."
            )
        try:
            arguments[name] += shlex.split(pair.removeprefix(f"{name}="))
        except ValueError as error:
            raise FatalError(f"--model-args for {name}: {error}.") from None
    specs = [ModelSpec(name, each, config_arguments(each)) for name, each in arguments.items()]
    for name, count in Counter(name for each in specs for name in {*each.served_names}).items():
        if count > 1:
            raise FatalError(
                f"{count} models would be served as {name}. Give --served-model-name and "
                "--lora-modules to one model only, with --model-args."
            )
    return specs


def _normalize(argument: str) -> str:
    """Write a flag in its long form, with hyphens. vLLM also takes underscores."""
    if not argument.startswith("-"):
        return argument
    flag, equals, value = argument.partition("=")
    long_forms = {**_PARALLEL_FLAGS, "-n": "--nnodes"}
    return long_forms.get(flag, flag.replace("_", "-")) + equals + value


def _lora_name(module: str) -> str:
    """The name in NAME=PATH, or in the JSON form."""
    try:
        return str(json.loads(module)["name"] if module.startswith("{") else module.split("=")[0])
    except (ValueError, KeyError):
        raise FatalError(f"--lora-modules: {module} is not JSON with a `name`.") from None
