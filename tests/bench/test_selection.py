import pytest

from bench.__main__ import build_parser, select
from bench.catalogue import BENCHMARKS, DEFAULT_SET, NEVER_REPEATED
from shared.errors import FatalError


def selected(*args):
    return list(select(build_parser().parse_args(args)))


def test_no_names_select_the_default_set_and_all_selects_everything():
    assert selected() == list(DEFAULT_SET)
    assert selected("all") == [
        *BENCHMARKS,
        "chaos",
        "chaos-swaps",
        "chaos-sentinel",
        "chaos-cluster",
    ]
    assert {*DEFAULT_SET, *NEVER_REPEATED} <= set(selected("all"))


def test_a_file_adds_its_benchmarks_to_the_default_set(tmp_path):
    (path := tmp_path / "trace.jsonl").write_text(
        '{"timestamp":0,"hash_ids":[1],"output_length":9}'
    )
    added = ["mooncake-batch", "mooncake-chats"]
    assert selected(f"--mooncake={path}") == [*DEFAULT_SET, *added]
    assert selected("mooncake", f"--mooncake={path}") == added


def test_a_prefix_selects_its_family_unless_it_is_a_name_itself():
    assert selected("backlog") == [name for name in BENCHMARKS if name.startswith("backlog-")]
    assert selected("chats") == ["chats"]


def test_an_engine_of_the_users_gets_only_chats():
    assert selected("--engine=http://127.0.0.1:1") == ["chats"]
    assert selected("all", "--engine=http://127.0.0.1:1") == ["chats"]


@pytest.mark.parametrize(
    "args", [["nonsense"], ["gsm8k"], ["--repeats=0"], ["streams", "--engine=http://127.0.0.1:1"]]
)
def test_a_benchmark_that_cannot_run_is_rejected_before_any_starts(args):
    with pytest.raises(FatalError):
        selected(*args)
