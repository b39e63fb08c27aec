import os
import re
from pathlib import Path

import pytest

from tests.support import batch_client
from tests.support.clients import STOKER, Api, run

# Without these hooks, schemathesis cannot write NDJSON or guess a batch's id or a model's name.
HOOKS = """
import schemathesis

schemathesis.serializer.alias("application/x-ndjson", "text/plain")

@schemathesis.hook
def before_call(context, case, kwargs):
    if case.path.startswith("/v1/batches/") and len(str(case.path_parameters["id"])) % 2:
        case.path_parameters["id"] = "{batch}"
    if case.path.startswith("/v2/") and len(str(case.path_parameters["endpoint"])) % 2:
        case.path_parameters["endpoint"] = "simulated"
"""


async def test_the_schema_has_no_dangling_reference_and_its_examples_are_accepted(stack, redis):
    api = await Api.start(stack, model=["m"])
    reply = await api.get("/openapi.json")
    schema = reply.json()
    referred_to = set(re.findall(r'"#/components/schemas/([^"]+)"', reply.text))
    assert {"Job", "Submission", "Event"} <= referred_to <= set(schema["components"]["schemas"])
    assert '"422"' not in reply.text
    # Of two classes with one name, a generated client would get names such as `stoker__wire__…`.
    assert [name for name in referred_to if "__" in name] == []
    assert "total_tokens" in schema["components"]["schemas"]["Usage"]["properties"]
    body = schema["paths"]["/v1/jobs"]["post"]["requestBody"]["content"]["application/json"]
    replies = [await api.post("/v1/jobs", json=each["value"]) for each in body["examples"].values()]
    assert {reply.status_code for reply in replies} == {202}
    assert (await api.get("/docs")).status_code == 200


@pytest.mark.long
@pytest.mark.timeout(600)
async def test_schemathesis_finds_no_5xx_and_no_reply_that_breaks_the_schema(
    stack, fleet, tmp_path
):
    alice = await fleet.user(stack, "alice")
    batch = await batch_client.ended(
        alice, await batch_client.start(alice, batch_client.questions(2))
    )
    (tmp_path / "hooks.py").write_text(HOOKS.format(batch=batch["id"]))
    checks = ("not_a_server_error", "status_code_conformance", "content_type_conformance")
    checks += ("response_headers_conformance", "response_schema_conformance", "ignored_auth")
    ran = await run(
        Path(STOKER).with_name("schemathesis"),
        *("run", f"{fleet.url}/openapi.json", f"--checks={','.join(checks)}"),
        *("--header", f"Authorization: Bearer {alice.key}", "--max-examples=25"),
        *("--generation-deterministic", "--request-timeout=90", "--no-color"),
        cwd=tmp_path,
        env=os.environ | {"no_proxy": "*", "SCHEMATHESIS_HOOKS": "hooks"},
    )
    assert ran.status == 0, ran.out[-8_000:]
