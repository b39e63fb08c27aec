import pytest

from api.calls.parts import Parts
from shared.jobs import Endpoint

TEXTS = [f"text {number}" for number in range(70)]


@pytest.mark.parametrize(
    "body",
    [
        {"prompt": "x" * 1_000},
        {"prompt": TEXTS[:32]},
        {"prompt": list(range(1_000))},
        {"prompt": [*TEXTS, 7]},
        {"prompt": [*TEXTS, [7]]},
        {"prompt": TEXTS, "n": "2"},
        {"prompt": TEXTS, "n": -1},
        {"prompt": TEXTS, "prompt_embeds": "AAAA"},
    ],
)
def test_what_is_short_or_odd_stays_whole(body):
    assert [part.body for part in Parts(Endpoint.COMPLETIONS, body)] == [body]


@pytest.mark.parametrize(
    ("options", "size"),
    [({"max_tokens": 200}, 1), ({"max_tokens": None}, 1), ({}, 4), ({"max_tokens": 0}, 32)],
)
def test_parts_are_larger_where_answers_are_shorter(options, size):
    parts = list(Parts(Endpoint.COMPLETIONS, {"prompt": TEXTS, **options}))
    assert [part.offset for part in parts] == list(range(0, 70, size))
    assert [each for part in parts for each in part.body["prompt"]] == TEXTS


def test_the_pairs_of_a_score_stay_together():
    pairs = list(Parts(Endpoint.SCORE, {"queries": TEXTS, "documents": TEXTS}))
    assert [len(part.body["queries"]) for part in pairs] == [32, 32, 6]
    assert all(part.body["queries"] == part.body["documents"] for part in pairs)
    one = Parts(Endpoint.SCORE, {"queries": ["one"], "documents": TEXTS})
    assert [part.body["queries"] for part in one] == [["one"]] * 3
    assert not Parts(Endpoint.SCORE, {"queries": TEXTS[1:], "documents": TEXTS}).is_split


def test_a_rerank_is_sorted_and_cut_as_a_whole():
    def answer(*scores):
        results = [{"index": at, "relevance_score": each} for at, each in enumerate(scores)]
        return {"results": results, "usage": {"tokens": 2, "details": {"cached": 1}, "no": None}}

    parts = Parts(Endpoint.RERANK, {"documents": TEXTS, "top_n": 3})
    whole = parts.join([(0, answer(0.5, 0.1)), (32, answer(0.2, 0.9))])
    assert [each["index"] for each in whole["results"]] == [33, 0, 32]
    assert whole["usage"] == {"tokens": 4, "details": {"cached": 2}, "no": None}
