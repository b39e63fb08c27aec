"""Reads what vLLM says only in its log: its progress, its weights' size, and why it has failed."""

import re
import textwrap
from dataclasses import dataclass
from enum import Enum, auto

# A line may begin with its process, such as "(EngineCore pid=7) ", and then with a logger's prefix.
_PREFIX = re.compile(
    r"(?:\(\w[^)]*pid=\d+\) ?)*(?:\[rank\d+\]: ?)?"
    r"(?:(?P<level>[A-Z]+) \d\d-\d\d [\d:.]+ \[[^]]*\] ?)?"
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# A compiler or linker names itself, or a line of the source.
_COMPILER_ERROR = (
    r"(?:(?:\S*[/-])?(?:gcc|[gc]\+\+|cc|cc1\w*|clang\S*|nvcc|collect2|ld)(?:-\d+)?|\S+:\d+): "
    r"(?:(?:fatal )?error: |cannot find )"
)
# The last line of a traceback, argparse's complaint, or a compiler's.
_ERROR = re.compile(
    r"(?:[\w.]+\.)?\w*(?:Error|Exception|Failed)(?:\[\w+\])?: |[\w. -]+: error: |" + _COMPILER_ERROR
)
# The API server raises these after another process has failed with the real error.
_SECONDARY = re.compile(r"root cause|initialization failed|EngineDeadError|Engine process failed")
MAX_CAUSE_CHARACTERS = 500


class CauseKind(Enum):
    MEMORY = auto()
    GPU_BUSY = auto()  # with another program, or with sleeping engines
    SLEEP_MODE = auto()
    KILLED = auto()
    COMPILER = auto()
    OTHER = auto()


@dataclass(frozen=True, slots=True)
class RootCause:
    error: str  # in vLLM's words
    advice: str = ""
    kind: CauseKind = CauseKind.OTHER


@dataclass(frozen=True, slots=True)
class _KnownCause:
    pattern: str
    advice: str
    kind: CauseKind = CauseKind.OTHER


# vLLM exits with 1 whatever the cause, so its wording is all there is. The first match counts.
_KNOWN_CAUSES = (
    _KnownCause(
        r"GatedRepoError|gated repo",
        "The model is gated: accept its terms on Hugging Face, and set HF_TOKEN.",
    ),
    _KnownCause(
        r"RepositoryNotFoundError|HFValidationError|not a valid model identifier|Repo id must"
        r"|Invalid repository ID",
        "The model was not found: check its name, and for a private model set HF_TOKEN.",
    ),
    _KnownCause(
        r"LocalEntryNotFoundError|couldn't connect to",
        "The model could not be downloaded: check its name and the network.",
    ),
    _KnownCause(
        r"greater than the derived max_model_len",
        "The context is longer than the model allows: lower vLLM's --max-model-len.",
    ),
    _KnownCause(
        r"larger than the available KV cache memory|that can be stored in KV cache",
        "The context is too long for the memory that is left: give vLLM --max-model-len auto, or "
        "a lower number.",
        CauseKind.MEMORY,
    ),
    _KnownCause(
        r"Free memory on device",
        "Another program uses the GPU's memory: stop it, or lower vLLM's --gpu-memory-utilization.",
        CauseKind.GPU_BUSY,
    ),
    _KnownCause(
        r"OutOfMemoryError|out of memory|No available memory for the cache|Cannot allocate memory",
        "Memory ran out: use a smaller or quantized model, or more GPUs with vLLM's "
        "--tensor-parallel-size.",
        CauseKind.MEMORY,
    ),
    _KnownCause(
        r"(?i)sleep.mode|cumem", "vLLM's sleep mode failed: give --no-sleep.", CauseKind.SLEEP_MODE
    ),
    _KnownCause(
        rf"^{_COMPILER_ERROR}|Failed to find C compiler",
        "A kernel could not be compiled: check gcc, g++, Python's headers and the CUDA driver.",
        CauseKind.COMPILER,
    ),
    _KnownCause(r"^[\w. -]+: error: ", "Check the arguments for vLLM."),
    _KnownCause(
        r"Failed core proc\(s\): \{[^}]*: -9\b",
        "Its engine process was killed, as Linux does when the machine's memory runs out.",
        CauseKind.KILLED,
    ),
)


def root_cause(log: str) -> RootCause | None:
    """The error that made vLLM exit, or None if the log has none, as after SIGKILL."""
    errors = _errors(log)
    primary = [each for each in errors if not _SECONDARY.search(each)] or errors
    for known in _KNOWN_CAUSES:
        if matching := [each for each in primary if re.search(known.pattern, each)]:
            # A compiler's later errors follow from its first.
            error = matching[0 if known.kind is CauseKind.COMPILER else -1]
            return RootCause(_shorten(error), known.advice, known.kind)
    return RootCause(_shorten(primary[-1])) if primary else None


def last_line(log: str) -> str:
    return _shorten(_COLOUR.sub("", log).strip().rpartition("\n")[2])


def loading_progress(log: str) -> str | None:
    """The latest line about loading, such as a download's progress."""
    found = re.findall(r"\b(?:Downloading|Loading|Compiling|Capturing|Warming)\b[^\r\n]*", log)
    return textwrap.shorten(found[-1], 70, placeholder=" ...") if found else None


def weight_bytes_per_gpu(log: str) -> int | None:
    found = re.search(r"(?:Model loading|Loading model weights) took ([\d.]+) ?Gi?B", log)
    return int(float(found[1]) * 2**30) if found else None


def _errors(log: str) -> list[str]:
    """Each error with the lines that continue it. Errors that vLLM only warns of are left out."""
    errors: list[str] = []
    open_prefix = None  # that of the line on which the last error began, while the error goes on
    for line in _COLOUR.sub("", log).splitlines():
        prefix = _PREFIX.match(line)
        assert prefix
        text = line[prefix.end() :]
        if _ERROR.match(text) and prefix["level"] in (None, "ERROR", "CRITICAL"):
            errors.append(text)
            open_prefix = prefix[0].strip()
        elif prefix[0].strip() == open_prefix and text.strip() and not text.startswith("Traceback"):
            errors[-1] += f" {text}"
        else:
            open_prefix = None
    return errors


def _shorten(text: str) -> str:
    # pydantic ends each of its errors with the whole input, and with a link.
    text = text.partition(" [type=")[0]
    return textwrap.shorten(text, MAX_CAUSE_CHARACTERS, placeholder=" ...")
