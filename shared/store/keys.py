"""Every Redis key and channel. The Lua scripts use the same names: `keys.JOB(id)`.

The strings are part of the data format, so a few differ from the names of their constants.
"""

from dataclasses import dataclass

from arq.constants import job_key_prefix

# Raise this, and add a migration, when the data under these keys changes its meaning.
FORMAT_VERSION = 4


class KeyName(str):
    """The name of a key or channel on a single Redis. See `in_partition` for a Cluster."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Key:
    template: str

    def __call__(self, *parts: str) -> KeyName:
        return KeyName(self.template % parts)


def in_partition(name: str, partition: int) -> str:
    """Add the hash tag that keeps a partition in one slot. It precedes any brace of a user's."""
    return name.replace(":", f":{{{partition}}}:", 1)


PATTERNS = ("stoker:*", job_key_prefix + "*")  # These match every key.

FORMAT = Key("stoker:format")  # the FORMAT_VERSION of the data
MIGRATION = Key("stoker:migration")  # the SCAN cursor of a migration in progress
# Every script declares this key, which never exists. So a Cluster runs no script on a slot that it
# is moving, where the script would find only some of its keys.
DECLARED = Key("stoker:declared")
COPYING = Key("stoker:copying")  # exists until `stoker copy-to-cluster` has finished
PARTITIONS = Key("stoker:partitions")  # hash, on a Cluster: each partition, and when it takes work

# One job, by id. These are all deleted when the job is erased, if not before.
JOB = Key("stoker:job:%s")  # hash: the job's record, the only source of truth about its state
REQUEST = Key(job_key_prefix + "%s")  # arq's job record, which holds the only copy of the request
OUTPUT = Key("stoker:output:%s")  # the whole response
TEXT = Key("stoker:text:%s")  # the text streamed to subscribers since the last `reset`
TOKEN_IDS = Key("stoker:token-ids:%s")  # that text's token ids; see worker/resume/token_ids.py
EVENTS = Key("stoker:events:%s")  # list: event number n is at index n - 1
LARGE_EVENTS = Key("stoker:large-events:%s")  # hash: large events, by their reference in EVENTS
IDEMPOTENCY = Key("stoker:idempotency:%s:%s")  # by owner and hashed idempotency key: a job's id

# By job and claim token: a large response, until finish.lua renames it to OUTPUT. It expires.
STAGED_OUTPUT = Key("stoker:offered-output:%s:%s")

# One queue, by priority and model. The model comes last, since its name may hold any character. In
# OWNERS, LANES, SERVICE and LANE, a subqueue's name may follow the priority; see lua/lib/queue.lua.
QUEUED = Key("stoker:queued:%s:%s")  # sorted set: every queued job, by creation time
OWNERS = Key("stoker:owner-turns:%s:%s")  # sorted set: the owners that have jobs, by their turn
LANES = Key("stoker:lane-turns:%s:%s:%s")  # sorted set, also by owner: its lanes, in the same way
SERVICE = Key("stoker:service:%s:%s")  # hash: tokens by owner and lane; see lua/lib/shares.lua
LANE = Key("stoker:lane:%s:%s:%s:%s")  # sorted set, also by owner and lane: jobs, in their order
BACKING_OFF = Key("stoker:backing-off:%s")  # sorted set, by model only: jobs, by time of retry
# By level (`owners` or `lanes`) and model: several have lately had interactive jobs. It expires.
CONTENDED = Key("stoker:contended:%s:%s")

# All jobs.
INDEX = Key("stoker:index:%s:%s")  # sorted set, by owner and status: job ids, in lexical order
EXPIRIES = Key("stoker:expiries")  # sorted set: queued jobs, by when they expire
RETAINED = Key("stoker:retained")  # sorted set: ended jobs, by when they are erased
QUEUED_COUNTS = Key("stoker:queued-counts")  # hash: the number of queued jobs for each model
RUNNING_COUNTS = Key("stoker:running-counts")  # hash: the number of running jobs for each model
REPAIRS = Key("stoker:repairs")  # list: reports of damaged jobs, until an API logs them
END_REPORTS = Key("stoker:end-reports")  # list: jobs that no worker ended, until an API logs them

# Ended jobs that are in storage, or will move there. See lua/lib/archive.lua.
ENDED = Key("stoker:ended")  # sorted set: ended jobs in Redis, by when they are archived
LOCATIONS = Key("stoker:locations:%s")  # hash, by id prefix: where each job is in storage
ARCHIVED_IDEMPOTENCY = Key("stoker:archived-idempotency:%s")  # hash, by digest prefix: job ids
SEGMENT = Key("stoker:segment:%s")  # hash: what to undo if storage loses the segment
SEGMENTS = Key("stoker:segments")  # sorted set: segments, by the time of their next cleaning
ARCHIVE_LOCK = Key("stoker:archive-lock:%s")  # by task, `write` or `clean`; it expires
ARCHIVED_RECENTLY = Key("stoker:archived-lately")  # exists for a few seconds after each segment
ARCHIVE_BACKLOG = Key("stoker:archive-backlog")  # exists while segments are written back to back

# Files. Their content is in storage.
FILE = Key("stoker:file:%s")  # hash: the file's record
PARTS = Key("stoker:parts:%s")  # sorted set, by file: its parts' names, by last line or `seq`
FILE_INDEX = Key("stoker:file-index:%s:%s")  # sorted set, by owner and purpose: file ids
PURGES = Key("stoker:purges")  # sorted set: files and uploads, by when they leave storage
STORAGE = Key("stoker:storage")  # the id of the storage; it expires while storage is unused

# One batch, by id. Only the first two keys remain after the batch ends.
BATCH = Key("stoker:batch:%s")  # hash: the batch's record, the only source of truth about its state
BATCH_IDEMPOTENCY = Key("stoker:batch-idempotency:%s:%s")  # by owner and hashed key: a batch's id
LINES_IN_STORAGE = Key("stoker:stored-counts:%s")  # hash: lines not yet fed, for each model
QUEUED_LINES = Key("stoker:queued-lines:%s")  # hash: queued lines for each model, if it has several
QUEUED_BYTES = Key("stoker:queued-bytes:%s")  # hash: the bytes of those lines, for each model
WINDOW = Key("stoker:window:%s")  # sorted set: its queued and running jobs, by line number
LINE_RESULTS = Key("stoker:endings:%s")  # list: line results that are not yet flushed to storage
STEP_LEASE = Key("stoker:visitor:%s:%s")  # also by stage: the token of the step that has the lease

# All batches.
BATCH_INDEX = Key("stoker:batch-index:%s")  # sorted set, by owner: batch ids
ACTIVE_BATCHES = Key("stoker:active-batches:%s")  # sorted set, by owner: unended batches, by age
STEP_SCHEDULE = Key("stoker:visits:%s:%s")  # sorted set, by stage and owner: batches, by next step
STEP_OWNERS = Key("stoker:visit-turns:%s")  # sorted set, by stage: owners, by their last step
RETAINED_BATCHES = Key("stoker:retained-batches")  # sorted set: ended batches, by time of erasure

# Owners. These keys are never deleted, so revoking the last API key does not open the API to all.
API_KEYS = Key("stoker:api-keys")  # hash: the JSON of each `ApiKey`, by name
ACCOUNT = Key("stoker:account:%s")  # hash, by owner: tokens and bytes used, and its token limits

# Usage and token limits. See lua/lib/usage.lua and lua/lib/token_limits.lua.
USAGE = Key("stoker:usage:%s:%s")  # hash, by owner and period: counts by day and model; it expires
OWNER_QUEUED = Key("stoker:owner-queued:%s")  # hash, by owner: jobs in lanes, by priority and model
HOLDS = Key("stoker:holds")  # sorted set: owners that are at a limit, by when to check again
HELD_QUEUES = Key("stoker:held-queues:%s")  # set, by owner: the queues in which it gets no turn

# Webhooks that are still to be delivered. Their state is in the record of their job or batch.
WEBHOOK_OWNERS = Key("stoker:webhook-owners")  # set: the owners that have pending webhooks
RECEIVERS = Key("stoker:receivers:%s")  # sorted set, by owner: hosts, by their next attempt
WEBHOOKS = Key("stoker:webhooks:%s:%s")  # sorted set, by owner and host: ids, by next attempt

# The fleet.
LEASES = Key("stoker:leases")  # sorted set: workers, by when their lease expires
CLAIMS = Key("stoker:claims:%s")  # hash, by worker: the claim token for each job
CHARGES = Key("stoker:charges:%s")  # hash, by worker: the tokens charged so far for each claim
DRAINS = Key("stoker:drains")  # hash, by worker: 1 if an admin has drained it, or 0 if resumed it
API_LEASES = Key("stoker:api-leases")  # sorted set: APIs with proxied jobs, by lease expiry
PROXIED_JOBS = Key("stoker:attended:%s")  # sorted set, by API: job ids, in lexical order
WORKERS = Key("stoker:workers")  # hash: the last status of each worker
MODELS = Key("stoker:models")  # sorted set: models, by when a worker last served them
MODEL_CARDS = Key("stoker:model-cards")  # hash: each model's entry in vLLM's /v1/models
# sorted set, by model: context lengths, by when a ready worker last reported each
CONTEXT_LENGTHS = Key("stoker:context-lengths:%s")
TOTALS = Key("stoker:totals:%s")  # hash, by model: counters for /metrics; deleted with the model
SWAP_LOCK = Key("stoker:swap-lock")  # the worker that has just decided to swap models; it expires
REAPER = Key("stoker:reaper")  # when Redis last became reachable; it expires in an outage
HISTORY = Key("stoker:history")  # list: the last hour of the dashboard's plots; it expires
HEALTH = Key("stoker:health:%s")  # by host: a worker has just been through its loop; it expires

# Each worker's prefix cache, and the jobs that are meant for it. See lua/lib/prefix_cache.lua.
CACHE = Key("stoker:cache:%s")  # hash: its last `CacheReport`, and when its prefill should end
CACHE_COUNTS = Key("stoker:cache-counts:%s")  # hash: its hits and misses that are in TOTALS
CACHED_PREFIXES = Key("stoker:cached-prefixes:%s")  # sorted set: hashes, by their last use
RESERVED = Key("stoker:reserved:%s")  # sorted set: queued jobs, in lexical order of lane and age
# set, also by priority: its running jobs that have prefixes and belong to no batch
RUNNING_SINGLE_JOBS = Key("stoker:running-single-jobs:%s:%s")
# sorted set, by model: ready workers with a prefix cache, by their last heartbeat; it expires
CACHING_WORKERS = Key("stoker:caching-workers:%s")

# One request for an engine's tokenizer, by id. See tokenizer_calls.py. Both keys expire.
TOKENIZER_REQUEST = Key("stoker:tokenizer-request:%s")
TOKENIZER_REPLY = Key("stoker:tokenizer-reply:%s")
# By model: exists while such a request waits for a worker to load the model. It expires.
TOKENIZER_WANTED = Key("stoker:tokenizer-wanted:%s")

# Channels. All of a server's databases share them, so a message that names no unique id must be
# harmless. Most messages are empty notifications, which only tell the listener to read Redis again.
JOB_CHANNEL = Key("stoker:channel:job:%s")  # an event, or a notification to read the log
WORK_CHANNEL = Key("stoker:channel:work:%s")  # by model: a new job, and its worker or ''
BATCH_CHANNEL = Key("stoker:channel:batch:%s")  # the batch has new results, or has ended
STEP_CHANNEL = Key("stoker:channel:visit:%s")  # by stage: a batch is due for a step
ABORT_CHANNEL = Key("stoker:channel:abort:%s")  # by worker: 'TOKEN ID' of a claim that it has lost
TOKENIZER_CHANNEL = Key("stoker:channel:tokenizer:%s")  # by worker: the id of a request for it
TOKENIZER_REPLY_CHANNEL = Key("stoker:channel:tokenizer-reply:%s")  # the request has its reply
API_KEYS_CHANNEL = Key("stoker:channel:api-keys")  # the API keys have changed
WEBHOOK_CHANNEL = Key("stoker:channel:webhooks")  # a webhook is due
