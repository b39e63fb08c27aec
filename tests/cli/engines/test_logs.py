import pytest

from cli.engines import log_file
from cli.engines.launch import CPU_MODEL
from cli.engines.log_file import EngineLog
from cli.engines.log_reading import CauseKind, root_cause
from cli.engines.process import StartError

ENGINE = "\x1b[0;36m(EngineCore_DP0 pid=81)\x1b[0;0m ERROR 01-02 03:04:05 [core.py:99]"
SERVER_ERROR = "RuntimeError: Engine core initialization failed. See root cause above."
FAILED_START = f"""WARNING 01-02 03:04:01 [imports.py:3] ImportError: out of memory, but harmless
{ENGINE} Traceback (most recent call last):
{ENGINE}     raise ValueError(
{ENGINE} {{}}
(APIServer pid=7) RuntimeError: Engine core initialization failed. See root cause above.
"""


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        ("torch.OutOfMemoryError: CUDA out of memory.", "Memory ran out"),
        ("ValueError: No available memory for the cache blocks.", "Memory ran out"),
        ("ValueError: Free memory on device cuda:0 (3/24 GiB) on startup", "Another program"),
        ("huggingface_hub.errors.GatedRepoError: 401 Client Error.", "The model is gated"),
        ("RuntimeError: something new", ""),
    ],
)
def test_the_root_cause_is_the_engines_error_and_not_the_servers(error, advice):
    cause = root_cause(FAILED_START.format(error))
    assert (cause.error, cause.advice.partition(":")[0].startswith(advice)) == (error, True)


@pytest.mark.parametrize(
    ("log", "kind", "words"),
    [
        ("/tmp/x/main.c:5:10: fatal error: Python.h: No such file", CauseKind.COMPILER, "Python.h"),
        (
            "/usr/bin/ld: cannot find -lcuda\ncollect2: error: ld returned 1",
            CauseKind.COMPILER,
            "lcuda",
        ),
        ("x86_64-linux-gnu-gcc-12: error: unrecognized option", CauseKind.COMPILER, "compiled"),
        ("vllm serve: error: unrecognized arguments: --x", CauseKind.OTHER, "Check the arguments"),
        (
            "ValueError: Sleep mode is not supported on current platform.",
            CauseKind.SLEEP_MODE,
            "sleep",
        ),
        (
            f"{SERVER_ERROR} Failed core proc(s): {{'EngineCore': -9}}",
            CauseKind.KILLED,
            "memory runs",
        ),
        (
            f"{SERVER_ERROR} Failed core proc(s): {{'EngineCore': 1}}",
            CauseKind.OTHER,
            "See root cause",
        ),
    ],
)
def test_each_kind_of_failure_is_told_apart(log, kind, words):
    cause = root_cause(log)
    assert (cause.kind, words in f"{cause.advice} {cause.error}") == (kind, True)


def test_only_memory_and_sleep_mode_are_reasons_to_try_the_whole_gpu():
    kinds = {kind for kind in CauseKind if StartError("", kind).may_need_whole_gpu}
    assert kinds == {CauseKind.MEMORY, CauseKind.GPU_BUSY, CauseKind.SLEEP_MODE}


@pytest.mark.vllm
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["./no-such-folder"], "was not found"),
        ([CPU_MODEL, "--max-model-len=999999"], "longer than the model allows"),
        ([CPU_MODEL, "--num-gpu-blocks-override=2"], "too long for the memory"),
        ([CPU_MODEL, "--no-such-flag"], "unrecognized arguments: --no-such-flag"),
    ],
    ids=["name", "context", "cache", "flag"],
)
async def test_a_failed_start_of_real_vllm_names_its_root_cause(stack, arguments, words):
    with pytest.raises(StartError, match=words):
        await stack.vllm(*arguments)


def test_a_log_is_bounded_and_a_restart_does_not_empty_it(tmp_path, monkeypatch):
    monkeypatch.setattr(log_file, "MAX_BYTES", 100)
    log = EngineLog(tmp_path, "org/model")
    with log.path.open("ab", buffering=0) as engine:
        for number in range(100):
            engine.write(b"Line %d\n" % number)
            log.trim()
    log.close()
    assert [each.stat().st_size < 110 for each in tmp_path.iterdir()] == [True, True]
    again = EngineLog(tmp_path, "org/model")
    again.mark_start()
    assert (again.path.read_text().endswith("Line 99\n"), again.since_start()) == (True, "")
    again.close()
