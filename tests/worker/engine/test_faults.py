import pytest

from shared.jobs import Endpoint
from shared.outcomes import Failed, Faulted, HandedBack
from worker.engine import faults


@pytest.mark.parametrize(
    "body",
    [
        b'{"error": {"message": "Too long.", "code": 400}}',
        b'{"error": "Too long."}',
        b'{"object": "error", "message": "Too long.", "code": 400}',
        b'{"detail": "Too long."}',
        b"Too long.",
    ],
)
def test_the_message_is_found_in_every_shape_of_error(body):
    outcome = faults.refusal(Endpoint.CHAT, 400, body)
    assert isinstance(outcome, Failed)
    assert (outcome.error.message, outcome.error.status) == ("Too long.", 400)


@pytest.mark.parametrize(
    ("code", "kind"), [(400, Failed), (500, Faulted), (503, HandedBack), ("odd", Faulted)]
)
def test_inside_a_stream_the_code_decides(code, kind):
    assert isinstance(faults.reported_error({"error": {"message": "No.", "code": code}}), kind)
