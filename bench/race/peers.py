"""Installs each peer in an environment of its own, and starts it as its docs advise."""

import json
import os
import secrets
from pathlib import Path

from arq import ArqRedis, create_pool
from arq.connections import RedisSettings

from bench.race.course import Engine
from bench.stack import Stack
from cli.children import free_port
from cli.install import Environment

ARQ = ("arq==0.28.0", "aiohttp==3.14.5")
LITELLM = ("litellm[proxy]==1.108.0",)
ROUTER = ("vllm-router==0.1.17",)
# LiteLLM does not start without a key. Every contender is sent it, and the others ignore it.
_KEY = f"sk-{secrets.token_hex(32)}"
AUTHORIZATION = {"Authorization": f"Bearer {_KEY}"}


async def arq(stack: Stack, engine: Engine, max_jobs: int) -> ArqRedis:
    await stack.redis()
    python, script = _installed(*ARQ) / "python", Path(__file__).with_name("stock_arq.py")
    await stack.program(
        "arq worker", [python, "-P", script, stack.redis_url, engine.url, str(max_jobs)]
    )
    return await create_pool(RedisSettings.from_dsn(stack.redis_url))


async def litellm(stack: Stack, engine: Engine) -> str:
    """With a process for each core, and quiet logs."""
    served = {"model": f"hosted_vllm/{engine.model}", "api_base": f"{engine.url}/v1"}
    config, port = stack.folder / "litellm.yaml", free_port()
    config.write_text(
        json.dumps({"model_list": [{"model_name": engine.model, "litellm_params": served}]})
    )
    flags = f"--host=127.0.0.1 --port={port} --num_workers={os.cpu_count()} --telemetry=False"
    # Or its processes, busy with a flood, are taken for dead and replaced again and again.
    flags += " --timeout_worker_healthcheck=600"
    _, url = await stack.server(
        "LiteLLM proxy",
        [_installed(*LITELLM) / "litellm", f"--config={config}", *flags.split()],
        port,
        LITELLM_MASTER_KEY=_KEY,
        LITELLM_MODE="PRODUCTION",
        LITELLM_LOG="ERROR",
        LITELLM_LOCAL_MODEL_COST_MAP="True",  # Or it would fetch one as it starts.
    )
    return url


async def router(stack: Stack, engine: Engine) -> str:
    port = free_port()
    flags = (
        f"--worker-urls {engine.url} --host=127.0.0.1 --port={port} --policy=round_robin "
        f"--prometheus-host=127.0.0.1 --prometheus-port={free_port()} --log-level=warning"
    )
    program = _installed(*ROUTER) / "vllm-router"
    return (await stack.server("vllm-router", [program, *flags.split()], port))[1]


def _installed(*packages: str) -> Path:
    """The folder of their commands."""
    python = Environment(packages[0]).ensure(
        f"Installing {packages[0]}.", lambda env: env.pip("install", *packages)
    )
    return python.parent
