"""Runs a text file of prompts as a batch, with nothing but the `openai` package.

python examples/bulk.py PROMPTS.txt
"""

import json
import os
import sys
import time
from pathlib import Path

from openai import OpenAI

STOKER_URL = os.environ.get("STOKER_URL", "http://127.0.0.1:8080")
API_KEY = os.environ.get("STOKER_API_KEY") or "unused"


def main(prompts: list[str]) -> None:
    client = OpenAI(base_url=f"{STOKER_URL}/v1", api_key=API_KEY)
    model = client.models.list().data[0].id

    def line(number: int) -> str:
        messages = [{"role": "user", "content": prompts[number]}]
        body = {"model": model, "messages": messages, "max_tokens": 30}
        url = "/v1/chat/completions"
        return json.dumps({"custom_id": str(number), "method": "POST", "url": url, "body": body})

    content = "\n".join(map(line, range(len(prompts)))).encode()
    file = client.files.create(file=("prompts.jsonl", content), purpose="batch")
    batch = client.batches.create(
        input_file_id=file.id, endpoint="/v1/chat/completions", completion_window="24h"
    )
    while batch.status not in ("completed", "failed", "cancelled", "expired"):
        time.sleep(1)
        batch = client.batches.retrieve(batch.id)
        print(batch.status, batch.request_counts, file=sys.stderr)
    if batch.errors:
        sys.exit(batch.errors.to_json())

    # Results come in the order they finished, so `custom_id` joins each to its prompt.
    for file_id in filter(None, (batch.output_file_id, batch.error_file_id)):
        for result in map(json.loads, client.files.content(file_id).iter_lines()):
            row = {"prompt": prompts[int(result["custom_id"])], "error": result["error"]}
            if not result["error"]:
                row["text"] = result["response"]["body"]["choices"][0]["message"]["content"]
            print(json.dumps(row))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main([line for line in Path(sys.argv[1]).read_text("utf-8-sig").split("\n") if line.strip()])
