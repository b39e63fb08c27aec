import pytest

from api.proxy.fan_out import FanOut
from shared.endpoints import ADAPTERS
from stoker.wire.endpoint import Endpoint

TEXTS = [f"text {number}" for number in range(70)]


@pytest.mark.parametrize(
    "body",
    [
        {"prompt": "x" * 1_000},
        {"prompt": TEXTS[:32]},
        {"prompt": list(range(1_000))},
        {"prompt": [*TEXTS, 7]},
        {"prompt": [*TEXTS, [7]]},
        {"prompt": TEXTS, "n": "two"},
        {"prompt": TEXTS, "n": -1},
        {"prompt": TEXTS, "prompt_embeds": "AAAA"},
    ],
)
def test_a_short_or_malformed_list_is_not_split(body):
    assert [subrequest.body for subrequest in FanOut(Endpoint.COMPLETIONS, body)] == [body]


@pytest.mark.parametrize(
    ("options", "size"),
    [({"max_tokens": 200}, 1), ({"max_tokens": None}, 1), ({}, 4), ({"max_tokens": 0}, 32)],
)
def test_subrequests_are_larger_where_answers_are_shorter(options, size):
    subrequests = list(FanOut(Endpoint.COMPLETIONS, {"prompt": TEXTS, **options}))
    assert [subrequest.indexes[0] for subrequest in subrequests] == list(range(0, 70, size))
    assert [each for subrequest in subrequests for each in subrequest.body["prompt"]] == TEXTS


def test_a_score_request_is_split_without_separating_queries_from_their_documents():
    pairs = list(FanOut(Endpoint.SCORE, {"queries": TEXTS, "documents": TEXTS}))
    assert [len(subrequest.body["queries"]) for subrequest in pairs] == [32, 32, 6]
    assert all(subrequest.body["queries"] == subrequest.body["documents"] for subrequest in pairs)
    single_query = FanOut(Endpoint.SCORE, {"queries": ["one"], "documents": TEXTS})
    assert [subrequest.body["queries"] for subrequest in single_query] == [["one"]] * 3
    assert not FanOut(Endpoint.SCORE, {"queries": TEXTS[1:], "documents": TEXTS}).is_split


def test_chat_messages_to_embed_count_as_one_input():
    body = {"input": [{"role": "user", "content": text} for text in TEXTS]}
    assert not FanOut(Endpoint.EMBEDDINGS, body).is_split
    assert ADAPTERS[Endpoint.EMBEDDINGS].count_sequences(body) == 1


def test_grouping_keeps_the_prompts_that_share_nothing_in_large_subrequests():
    documents = [f"{number % 2}".ljust(2_000) + str(number) for number in range(20)]
    fan_out = FanOut(Endpoint.COMPLETIONS, {"prompt": documents + TEXTS, "max_tokens": 1})
    fan_out.group_by_prefix()
    subrequests = list(fan_out)
    assert [len(subrequest.indexes) for subrequest in subrequests] == [10, 10, 32, 32, 6]
    assert [sorted(subrequest.indexes)[:3] for subrequest in subrequests[:2]] == [
        [0, 2, 4],
        [1, 3, 5],
    ]
