"""`--gpus` and `--model-args`, with stand-ins for `nvidia-smi` and `vllm`."""

import os
import signal
from pathlib import Path

import pytest

from cli.engines import gpu_lock
from cli.engines.gpus import Gpu, find_gpus
from cli.engines.models import ModelSpec, model_specs
from cli.engines.sleep_budget import SleepBudget
from shared.errors import FatalError
from tests.support.clients import chat, descendants, is_alive, until
from tests.support.fork_server import stoker


@pytest.mark.parametrize(
    ("visible", "selection", "size", "expected"),
    [
        (None, None, 1, ["0"]),
        (None, "all", 1, ["0", "1", "2", "3"]),
        (None, "3,1,3", 1, ["3", "1"]),
        (None, "all", 2, ["0,1", "2,3"]),
        (None, "all", 3, ["0,1,2"]),
        ("3, 2", None, 1, ["3"]),
        ("3,2", "all", 1, ["3", "2"]),
        ("3,2", "1", 1, ["2"]),
        ("1,-1,2", "all", 1, ["1"]),
        ("GPU-{}-2,MIG-1", "all", 1, ["GPU-{}-2", "MIG-1"]),
        ("", None, 1, [""]),
    ],
)
def test_gpus_are_divided_between_workers(machine, monkeypatch, visible, selection, size, expected):
    machine.gpu_count = 4
    serial = machine.install().serial_number
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible.format(serial))
    groups = [",".join(gpu.id for gpu in each) for each in find_gpus().groups(selection, size)]
    assert groups == [each.format(serial) for each in expected]


@pytest.mark.parametrize(
    ("arguments", "count"),
    [
        ("", 1),
        ("-tp 2", 2),
        ("--tensor_parallel_size=4 --pipeline-parallel-size 2", 8),
        ("-tp 8 --trust-remote-code -tp=2 -dp 4 --data-parallel-size-local 2", 4),
        ("-tp 8 -pp 2 --nnodes 2", 8),
    ],
)
def test_vllms_parallelism_sets_the_gpus_of_an_engine(arguments, count):
    assert ModelSpec("m", arguments.split()).gpu_count == count


def test_vllms_config_file_counts_unless_a_flag_overrides_it(tmp_path):
    path = tmp_path / "vllm.yaml"
    lines = "tensor_parallel_size: 2", "served-model-name: [a, b]", "enforce-eager: true"
    path.write_text("\r\n".join(lines), encoding="utf-8-sig")
    (model,) = model_specs(["m"], [], ["--config", str(path)])
    assert (model.gpu_count, model.served_names) == (2, ["a", "b"])
    assert model.arguments == ["--config", str(path)]
    assert model_specs(["m"], [], ["-tp", "4", "--config", str(path)])[0].gpu_count == 4


@pytest.mark.parametrize("content", [None, "", "a: [", "just text"])
def test_a_bad_config_file_is_named(tmp_path, content):
    if content is not None:
        (tmp_path / "vllm.yaml").write_text(content)
    with pytest.raises(FatalError, match=r"--config .*vllm\.yaml: \S"):
        model_specs(["m"], [], ["--config", str(tmp_path / "vllm.yaml")])


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", False),
        ("--gpu-memory-utilization 0.9", False),
        ("--kv-cache-memory-bytes 1G", False),
        ("--gpu_memory_utilization=0.5", True),
        ("--gpu-memory-utilization 0.9 --device-memory-utilization 0.4", True),
    ],
)
def test_only_an_engine_with_at_most_half_of_a_gpu_needs_no_lock(arguments, expected):
    assert ModelSpec("m", arguments.split()).shares_gpu is expected


def test_a_models_served_names_are_known_before_it_loads():
    arguments = ["--served-model-name", "x", "y", "--lora-modules", "p=/p", '{"name": "q"}']
    assert ModelSpec("m", arguments).served_names == ["x", "y", "p", "q"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--gpus=2"], "CUDA_VISIBLE_DEVICES=2,3 allows 2 GPUs, which --gpus numbers as 0, 1"),
        (["--gpus=first"], "expected all, or GPU numbers"),
        (["--gpus=0", "--", "-tp", "2"], "names 1 GPU, but vLLM's parallelism needs 2 for each"),
        (["--", "-tp", "4"], "needs 4 GPUs"),
        (["--", "-tp", "4"], "With Ray, start vLLM yourself"),
        (["--", "-tp", "two"], "invalid int value"),
        (["--model-args=z=--seed 1"], "z is not a --model"),
        (["--model-args", "--seed=1"], "expected MODEL=ARGUMENTS"),
        (["--model-args=a=--seed '1"], "No closing quotation"),
        (["--model=b", "--", "--served-model-name", "x"], "2 models would be served as x"),
    ],
)
async def test_wrong_flags_are_refused_before_anything_starts(machine, monkeypatch, flags, message):
    machine.gpu_count = 4
    machine.install()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    ran = await stoker("worker", "--redis=redis://127.0.0.1:1", "--model=a", *flags)
    assert (ran.status, message in ran.err, machine.events("start")) == (1, True, []), ran.err


async def test_up_starts_each_model_on_gpus_of_its_own_with_its_own_arguments(up, machine):
    machine.gpu_count = 4
    machine.install()
    own = """b=--served-model-name bee --hf-overrides '{"x": 1, "y": 2}'"""
    api = await up("--model=a", "--model=b", f"--model-args={own}", "--gpus=all", "--", "-tp", "2")
    first, second = sorted(machine.events("start"), key=lambda each: each.gpus)
    assert [(each.model, each.gpus) for each in (first, second)] == [("a", "0,1"), ("b", "2,3")]
    assert ['{"x": 1, "y": 2}' in each.arguments for each in (first, second)] == [False, True]
    assert first.environment["CUDA_DEVICE_ORDER"] == "PCI_BUS_ID"
    for name in ("bee", "a", None):
        assert (await api.run(chat(model=name)))["status"] == "succeeded"
    assert (len(machine.events("start")), "idle" in api.child.log.read_text()) == (2, False)
    await api.child.stop()
    assert not any(is_alive(each.pid) for each in (first, second))


async def test_without_gpus_it_says_that_the_others_are_idle(up, machine):
    machine.gpu_count = 8
    machine.install()
    api = await up("--model=a")
    assert api.child.log.read_text().count("7 other GPUs of this machine will stay idle") == 1
    (engine,) = machine.events("start")
    assert (engine.gpus, "--enable-sleep-mode" in engine.arguments) == ("0", False)


async def test_a_worker_for_each_gpu_has_a_log_of_its_own_and_is_restarted(stack, api, machine):
    machine.gpu_count = 2
    parent = await stack.worker_with_models(machine.install(), ["a"], gpus="all")
    await api.until_workers(2)
    logs = sorted((stack.folder / "data/logs").iterdir())
    assert [(log.name, log.read_text().count("Model loading")) for log in logs] == [
        ("vllm-a.2.log", 1),
        ("vllm-a.log", 1),
    ]
    os.kill((await api.status())["workers"][0]["pid"], signal.SIGKILL)
    await until(lambda: len(machine.events("serve")) == 3)
    parent.process.terminate()
    assert await parent.exited() == 0
    assert not any(is_alive(each.pid) for each in machine.events("start"))


async def test_the_folder_of_a_killed_command_is_emptied_and_removed_by_the_next(
    stack, api, machine, monkeypatch, tmp_path
):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    machine.gpu_count = 2
    machine.models["b"].fault = "gated"
    failures = stack.folder / "data/load-failures"
    killed = await stack.worker_with_models(machine.install(), ["a", "b"], gpus="all")
    await until(lambda: len(machine.events("serve")) == 2 and list(failures.glob("*/*")))
    children = descendants(killed.process.pid)
    killed.process.kill()
    await until(lambda: not any(map(is_alive, children)) and not killed.running)

    machine.models["b"].fault = None
    parent = await stack.worker_with_models(machine.install(), ["a", "b"], gpus="all")
    assert (await api.run(chat(model="b")))["status"] == "succeeded"
    parent.process.terminate()
    assert await parent.exited() == 0
    assert [each.name for each in (*failures.iterdir(), *temporary.iterdir())] == ["1.lock"]


@pytest.mark.parametrize("gpus", ["0", "all"])
async def test_a_data_dir_that_cannot_be_written_is_named(machine, tmp_path, gpus):
    machine.gpu_count = 2
    machine.install()
    (tmp_path / "file").touch()
    flags = "--model=a", f"--gpus={gpus}", f"--data-dir={tmp_path}/file"
    ran = await stoker("worker", "--redis=redis://127.0.0.1:1", *flags)
    assert (ran.status, ran.err.startswith("stoker: --data-dir: cannot write")) == (1, True)


async def test_a_gpu_stays_locked_until_a_killed_workers_engine_has_exited(
    stack, api, machine, monkeypatch
):
    worker = await stack.worker_with_models(machine, ["a"])
    (engine,) = await until(lambda: machine.events("serve"))
    os.kill(engine.pid, signal.SIGSTOP)  # So it outlives its worker.
    stack.callback(lambda: is_alive(engine.pid) and os.kill(engine.pid, signal.SIGKILL))
    await until(lambda: "T (stopped)" in Path(f"/proc/{engine.pid}/status").read_text())
    worker.process.kill()
    await worker.exited()
    monkeypatch.setattr(gpu_lock, "MAX_WAIT_SECONDS", 0)
    with pytest.raises(FatalError, match="Another Stoker worker uses GPU 0"):
        async with gpu_lock.locked(find_gpus().visible):
            pass
    second = await stack.worker_with_models(machine, ["b"])
    await until(lambda: "Waiting for another worker's engine" in second.log.read_text())
    os.kill(engine.pid, signal.SIGKILL)
    await until(lambda: len(machine.events("serve")) == 2)


@pytest.mark.parametrize(
    ("gibibytes", "models", "asleep", "share"),
    [(80, 1, 0, 0.92), (80, 3, 2, 0.92), (24, 3, 2, 0.8), (24, 9, 3, 0.72), (6, 2, 0, 0.92)],
)
def test_the_awake_engine_leaves_room_for_those_that_sleep(gibibytes, models, asleep, share):
    budget = SleepBudget.of([Gpu("0", "0", "", gibibytes << 30)], 4, 64 << 30, models)
    assert budget == SleepBudget(asleep, share, ram_bytes=8 << 30)
