import re

from tests.driving import Api


async def test_the_schema_is_whole_and_its_examples_are_accepted(stack, redis):
    api = await Api.start(stack, model=["m"])
    reply = await api.get("/openapi.json")
    schema = reply.json()
    referred_to = set(re.findall(r'"#/components/schemas/([^"]+)"', reply.text))
    assert {"Job", "Submission", "Event"} <= referred_to <= set(schema["components"]["schemas"])
    assert '"422"' not in reply.text
    body = schema["paths"]["/v1/jobs"]["post"]["requestBody"]["content"]["application/json"]
    replies = [await api.post("/v1/jobs", json=each["value"]) for each in body["examples"].values()]
    assert {reply.status_code for reply in replies} == {202}
    assert (await api.get("/docs")).status_code == 200
