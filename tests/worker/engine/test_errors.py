import pytest

from shared.models.job import Request
from shared.models.outcome import PermanentError, Requeued, RetryableError
from stoker.wire.endpoint import Endpoint
from worker.engine import errors

REQUEST = Request(Endpoint.EMBEDDINGS, False, b'{"model": "m"}')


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
    outcome = errors.error_reply(REQUEST, 400, body)
    assert isinstance(outcome, PermanentError)
    assert (outcome.error.message, outcome.error.status) == ("Too long.", 400)


@pytest.mark.parametrize(
    ("code", "kind"),
    [(400, PermanentError), (500, RetryableError), (503, Requeued), ("odd", RetryableError)],
)
def test_an_error_inside_a_stream_is_classified_by_its_code(code, kind):
    assert isinstance(errors.reported_error({"error": {"message": "No.", "code": code}}), kind)


def test_a_route_that_the_engine_lacks_is_explained_by_its_model():
    outcome = errors.error_reply(REQUEST, 404, b'{"detail": "Not Found"}')
    assert outcome.error.message.startswith("The model `m` does not serve /v1/embeddings. Name")
