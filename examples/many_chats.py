"""Many chats at once with the `openai` package. Stoker queues them, so no limit is needed.

python examples/many_chats.py [COUNT]
"""

import asyncio
import os
import sys

from openai import AsyncOpenAI

STOKER_URL = os.environ.get("STOKER_URL", "http://127.0.0.1:8080")
API_KEY = os.environ.get("STOKER_API_KEY") or "unused"


async def main(count: int) -> None:
    async with AsyncOpenAI(base_url=f"{STOKER_URL}/v1", api_key=API_KEY) as client:
        model = (await client.models.list()).data[0].id

        async def chat(number: int) -> None:
            answer = await client.chat.completions.create(
                model=model,
                messages=[{"role": "user", "content": f"Say one thing about the number {number}."}],
                max_tokens=30,
                # Nobody is waiting on these answers, so let interactive jobs go first.
                extra_headers={"X-Stoker-Priority": "normal"},
            )
            print(f"{number}: {answer.choices[0].message.content!r}")

        await asyncio.gather(*map(chat, range(count)))


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 50))
