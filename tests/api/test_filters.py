"""A list applies a filter, or refuses it by name."""

from bench.simulator.server import MODEL
from tests import batching
from tests.driving import Api, chat


async def test_a_filter_that_a_list_would_ignore_is_refused_by_name(stack, redis):
    api = await Api.start(stack, model=[MODEL])
    batch = await batching.start(api, batching.questions(1))
    for url, name in [
        ("/v1/jobs?owner=x", "owner"),
        ("/v1/jobs?status=queued&model=x", "model"),
        ("/v1/jobs?status=failed&status=queued", "status"),
        ("/v1/batches?status=failed", "status"),
        (f"/v1/batches/{batch['id']}/results?status=failed", "status"),
        ("/v1/files?filename=x", "filename"),
        ("/dashboard/jobs?owner=x", "owner"),
    ]:
        reply = await api.get(url)
        assert (reply.status_code, reply.json()["error"]["param"]) == (400, name), url


async def test_known_filters_apply_beside_azures_api_version(stack, redis):
    api = await Api.start(stack, model=[MODEL])
    await api.submit(chat())
    cancelled = await api.cancel(await api.submit(chat()))
    listed = await api.get("/v1/jobs?status=cancelled&limit=5&api-version=2024-10-21")
    assert listed.json()["data"] == [cancelled]
    for path in ("/v1/batches", "/v1/files"):
        assert (await api.get(f"{path}?limit=5&api-version=2024-10-21")).status_code == 200
