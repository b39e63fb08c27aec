"""Works out from the flags which models run on which GPUs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from cli.engines.gpus import Gpu, find_gpus
from cli.engines.launch import Vllm, default_model, find_vllm
from cli.engines.models import ModelSpec, model_specs
from shared.settings import WorkerBaseSettings


@dataclass(frozen=True, slots=True)
class Layout:
    vllm: Vllm
    models: Sequence[ModelSpec]
    common_arguments: Sequence[str]
    gpu_groups: Sequence[Sequence[Gpu]]  # one for each worker
    installed_gpus: int

    @classmethod
    def plan(cls, settings: WorkerBaseSettings, vllm_args: Sequence[str]) -> Self:
        """Check the flags, and only then install vLLM if that is needed."""
        gpus = find_gpus()
        names = list(dict.fromkeys(settings.model)) or [default_model(gpus.visible)]
        models = model_specs(names, settings.model_args, vllm_args)
        groups = gpus.groups(settings.gpus, max(each.gpu_count for each in models))
        vllm = find_vllm([gpu for group in groups for gpu in group])
        return cls(vllm, models, vllm_args, groups, gpus.installed_count)
