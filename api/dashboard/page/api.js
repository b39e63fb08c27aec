// Calls to the API. Paths are relative, so that the page works under a proxy's prefix.

// Longer than the API waits for Redis.
const TIMEOUT = 15_000;
const RECONNECT = 1000;
const KEY = `stoker-key ${location.pathname}`;

export class ApiError extends Error {
  constructor(status, { message, code }) {
    super(message);
    this.status = status;
    this.code = code;
  }
}

export const key = {
  get: () => sessionStorage.getItem(KEY),
  set: (value) => sessionStorage.setItem(KEY, value),
  forget: () => sessionStorage.removeItem(KEY),
};

export const pause = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));
export const get = (path) => json(path, {});
export const post = (path, body) => json(path, { method: "POST", body: JSON.stringify(body) });

// Calls `show` with a job's text as it grows, and returns the ended job. Aborting returns nothing.
export async function follow(id, show, signal) {
  let text = "";
  let seq = 0;
  while (!signal?.aborted) {
    try {
      for await (const event of events(`v1/jobs/${id}/events?after=${seq}`, signal)) {
        if (event.type === "done") return event.job;
        if (event.type === "reset") show((text = ""));
        if (event.type === "delta") show((text += event.text));
        seq = event.seq;
      }
    } catch (error) {
      if (error.status >= 400 && error.status < 500) throw error;
    }
    await pause(RECONNECT);
  }
}

// An EventSource cannot send a key.
async function* events(path, signal) {
  const reader = (await send(path, { signal })).body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part; !(part = await reader.read()).done; ) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop();
    yield* lines.filter((line) => line.startsWith("data:")).map((line) => JSON.parse(line.slice(5)));
  }
}

async function json(path, options) {
  return (await send(path, { ...options, signal: AbortSignal.timeout(TIMEOUT) })).json();
}

async function send(path, options) {
  const headers = key.get() ? { Authorization: `Bearer ${key.get()}` } : {};
  const silence = { message: "The API does not answer." };
  const reply = await fetch(path, { ...options, headers, cache: "no-store" }).catch(() => null);
  if (reply?.ok) return reply;
  // What a proxy says in the API's place is not JSON.
  const body = await reply?.json().catch(() => null);
  throw new ApiError(reply?.status ?? 0, body?.error ?? silence);
}
