"""Builds a request that makes the engine continue an interrupted answer exactly, if it can.

"Exactly" means two things. The new prompt is the original prompt plus the generated tokens, id for
id. And no setting of the request or the model treats those tokens differently now that they are
part of the prompt.
"""

from dataclasses import dataclass

from pydantic_core import from_json, to_json

from shared import Json
from shared.endpoints import ADAPTERS
from shared.models.job import Request
from stoker.wire.endpoint import Endpoint
from worker.engine.inspection import Inspector, Tokenized
from worker.resume import continuation_request as requests
from worker.resume.sent_answer import SentAnswer
from worker.resume.token_ids import TokenRecord, digest_of


class InexactError(Exception):
    """No request is known to continue the answer exactly. The message says why, for the log."""


@dataclass(frozen=True, slots=True)
class Plan:
    request: Request
    prompt_ids: list[int]  # the prompt that the engine must report for `request`
    unsent_text: str  # text that was generated, but held back by vLLM in case a stop string began


async def plan_continuation(
    request: Request, sent: SentAnswer, record: TokenRecord | None, inspector: Inspector
) -> Plan:
    """Build the request that continues `sent`.

    Raises `InexactError` if there is none, or `InspectionError` if the engine cannot be inspected.
    """
    body = from_json(request.body)
    if not record or len(record.generated) != sent.usage.get("completion_tokens"):
        raise InexactError("its token ids were not recorded")
    if requests.samples_with_a_seed(body):
        raise InexactError("it samples with a seed")
    prompt = await inspector.tokenize(body)
    if digest_of(prompt.tokens) != record.prompt_digest:
        raise InexactError("this engine renders its prompt differently")
    limit = await _effective_limit(request.endpoint, body, prompt, inspector)
    if limit <= len(record.generated):
        raise InexactError("it is longer than this engine allows")

    # The token before the answer decides whether the answer's first token starts with a space.
    decoded = await inspector.detokenize(body["model"], prompt.tokens[-1:] + record.generated)
    unsent_text = _unsent_text(body, sent, decoded)
    text, prompt_ids = sent.text + unsent_text, prompt.tokens + record.generated
    if requests.ends_in_part_of_a_stop_string(body, text):
        raise InexactError("a stop string may span the interruption")

    # The chat route keeps the chat's media and the server's parsers, so it is tried first. It
    # cannot be used if the template trims the last message, or closes it in spite of the flags.
    chat = requests.continued_chat(body, text) if request.endpoint is Endpoint.CHAT else None
    if chat and await inspector.renders_as(chat, prompt_ids):
        endpoint, rest = Endpoint.CHAT, chat
    elif requests.has_media(body) or _has_reasoning_parser(sent):
        raise InexactError("it needs the chat route, whose template alters the text")
    else:
        endpoint, rest = Endpoint.COMPLETIONS, requests.completion_from_tokens(body, prompt_ids)
    rest = requests.limited_to_the_rest(rest, limit, len(record.generated))
    return Plan(Request(endpoint, True, to_json(rest), can_continue=True), prompt_ids, unsent_text)


async def _effective_limit(
    endpoint: Endpoint, body: Json, prompt: Tokenized, inspector: Inspector
) -> int:
    """Return the limit on output tokens. Raises `InexactError` if a default penalty applies."""
    defaults = await inspector.defaults(body["model"], prompt.max_model_len)
    # The presence and frequency penalties count only generated tokens, so they would forget the
    # earlier output. The repetition penalty is harmless, because it counts the prompt too.
    if any(body.get(penalty) is None for penalty in defaults.penalties):
        raise InexactError("the model's generation config has a penalty")
    room = prompt.max_model_len - len(prompt.tokens)
    return min(defaults.limit_for(ADAPTERS[endpoint].max_output_tokens(body)) or room, room)


def _unsent_text(body: Json, sent: SentAnswer, decoded: str) -> str:
    """Return the end of the generated text, which subscribers have not been sent yet."""
    end = len(decoded) - requests.characters_held_back(body)
    shown, unsent = decoded[:end], decoded[end:]
    # A stream leaves out special tokens, but /detokenize spells them out, so compare only the end.
    if decoded.endswith("\ufffd") or not shown.endswith(sent.text if unsent else sent.last_text):
        raise InexactError("its recorded tokens do not match the end of its text")
    return unsent


def _has_reasoning_parser(sent: SentAnswer) -> bool:
    """Whether vLLM runs a reasoning parser. Only then does usage count reasoning tokens."""
    return bool(sent.usage.get("completion_tokens_details"))
