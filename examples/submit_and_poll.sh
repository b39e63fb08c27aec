#!/bin/sh
# Posts a job, and polls until it has ended. Prints the job.
set -eu
api=${STOKER_URL:-http://127.0.0.1:8080}

# Calls the API, with the key in STOKER_API_KEY if that is set.
call() { curl -sS ${STOKER_API_KEY:+-H "Authorization: Bearer $STOKER_API_KEY"} "$@"; }

# Prints the first string field named $1 in the job's JSON.
field() { printf '%s' "$job" | grep -o "\"$1\":\"[^\"]*\"" | head -n 1 | cut -d '"' -f 4; }

job=$(call "$api/v1/jobs" -H 'Content-Type: application/json' -d '{
  "input": {"messages": [{"role": "user", "content": "Name three rivers."}], "max_tokens": 50}
}')

while [ "$(field status)" = queued ] || [ "$(field status)" = running ]; do
    # With `wait`, the answer comes the moment the job ends, so there is no need to sleep.
    job=$(call "$api/v1/jobs/$(field id)?wait=30")
done

printf '%s\n' "$job"
[ "$(field status)" = succeeded ]
