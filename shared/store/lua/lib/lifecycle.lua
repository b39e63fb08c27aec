-- The moves that a job can make. docs/architecture.md draws them.

-- A job that has outlived this many engines, or workers, is taken to be what kills them. Before the
-- last of them, worker/quarantine.py has parted it from the jobs that only stood beside it.
local MAX_CRASHES = 5
local MAX_LOSSES = 10
local LONGEST_ASIDE = 30 * SECOND
-- A succeeded job cannot be retried, so its request is kept only if it costs little.
local SMALL_REQUEST = 16 * 1024

local function job_error(status, code, message)
  local kind = status < 500 and 'invalid_request_error' or 'server_error'
  return cjson.encode({status = status, code = code, message = message, type = kind, param = cjson.null})
end

local function has_ended(job)
  return job.status ~= 'queued' and job.status ~= 'running'
end

-- The lines of a batch are not listed.
local function list(job, status)
  if job.batch then return end
  if job.status then call('ZREM', keys.INDEX(job.owner, job.status), job.id) end
  call('ZADD', keys.INDEX(job.owner, status), 0, job.id)
end

local function weigh(job)
  if job.owner == keys.ANONYMOUS then return end
  local bytes = RECORD_BYTES + #job.metadata + #(job.webhook_url or '') + #(job.error or '')
  for _, key in ipairs({keys.REQUEST, keys.OUTPUT, keys.TEXT}) do bytes = bytes + call('STRLEN', key(job.id)) end
  now_stores(keys.JOB(job.id), job, bytes)
  set_bytes_in_redis(job, bytes)
end

local function add_job(id, fields)
  local job = {id = id, owner = fields.owner, batch = fields.batch}
  list(job, 'queued')
  fields.id, fields.status, fields.created_at = id, 'queued', now
  fields.attempts, fields.may_wait = 0, fields.expires_in
  update(job, fields)
  enqueue(job, 0)
  if job.api then attend(job) end
  return job
end

-- Undoes all that the job's status stands for, and gives it another.
local function move(job, status, changes)
  if job.status == 'queued' then
    dequeue(job)
  elseif job.status == 'running' then
    call('HDEL', keys.CLAIMS(job.worker), job.id)
    count(keys.RUNNING_COUNTS(), job.model, -1)
    changes.worker, changes.claim = false, false
  end
  list(job, status)
  changes.status = status
  update(job, changes)
end

local function erase_all_but_output(id)
  call('UNLINK', keys.JOB(id), keys.REQUEST(id), keys.ARQ_TRIES(id), keys.TEXT(id), keys.EVENTS(id),
    keys.LARGE_EVENTS(id))
end

-- A line lives on as its batch's result, and no longer as a job.
local function end_batch_job(job, status, error)
  move(job, status, {})
  if status == 'cancelled' then error = error or job_error(409, 'cancelled', 'Its job was cancelled.') end
  end_line(job, status == 'succeeded' or status == 'failed', error)
  erase_all_but_output(job.id)
end

local function end_job(job, status, error)
  add_to_total(job, 'endings:' .. status, 1)
  if job.batch then return end_batch_job(job, status, error) end
  move(job, status, {finished_at = now, error = error, done_seq = close_log(job)})
  call('ZADD', keys.RETAINED(), now + job.keep_job, job.id)
  if status == 'succeeded' then
    call('DEL', keys.TEXT(job.id))
    local request = keys.REQUEST(job.id)
    if call('STRLEN', request) > SMALL_REQUEST then call('UNLINK', request) end
  end
  weigh(job)
  if not job.api then schedule_archiving(job, job.keep_job) end
  announce_ending(job)
end

-- Rented machines are lost often, and engines restarted in turn. So the first losses of a worker, or
-- of an engine in the middle of a stream, raise no suspicion.
local function suspicion_of(job)
  return math.max(job.crashes or 0, (job.losses or 0) - (MAX_LOSSES - MAX_CRASHES))
end

local function requeue(job, cause, backoff, changes)
  add_to_total(job, 'retries:' .. cause, 1)
  if not job.can_continue then reset_viewers(job) end
  changes.started_at, changes.turned_away_at = false, changes.turned_away_at or false
  move(job, 'queued', changes)
  if not job.subqueue and suspicion_of(job) >= GROUPED then update(job, {subqueue = SUSPECTS}) end
  enqueue(job, backoff)
end

local function expire(job)
  local message = 'The job waited for longer than its `expires_in` of ' .. job.expires_in / SECOND
    .. ' s. Check that a worker serves its model, or allow more time.'
  end_job(job, 'expired', job_error(504, 'expired', message))
end

local function interrupt(job, status, error)
  if job.status == 'running' then
    call('PUBLISH', keys.ABORT_CHANNEL(job.worker), job.claim .. ' ' .. job.id)
  end
  if not has_ended(job) then end_job(job, status, error) end
end

-- With an error, the job fails instead.
local function cancel(job, error)
  interrupt(job, error and 'failed' or 'cancelled', error)
end

local function hand_back(job)
  requeue(job, 'handed_back', 0, {attempts = job.attempts - 1})
end

-- A job that is too large for vLLM's queue gets a 503 for ever. So it stands aside for twice as long
-- as that has gone on, and those behind it pass. Unlike a backoff, that counts as waiting.
local function turn_away(job)
  local since = job.turned_away_at or now
  local aside = math.min(2 * (now - since), LONGEST_ASIDE)
  requeue(job, 'handed_back', aside, {attempts = job.attempts - 1, turned_away_at = since})
  call('ZADD', keys.EXPIRIES(), now + job.may_wait, job.id)
end

local function lose_engine(job)
  local crashes = (job.crashes or 0) + 1
  if crashes < MAX_CRASHES then
    return requeue(job, 'engine_lost', 0, {crashes = crashes, attempts = job.attempts - 1})
  end
  local message = 'The engine crashed or hung ' .. crashes .. ' times while it ran this job, the last'
    .. " time with no other work but chats. See vLLM's log."
  end_job(job, 'failed', job_error(502, 'engine_error', message))
end

-- `attempts` replaces the count, if it is given.
local function lose_machine(job, cause, attempts)
  local lost = (job.losses or 0) + 1
  if lost < MAX_LOSSES then return requeue(job, cause, 0, {losses = lost, attempts = attempts}) end
  local message = lost .. ' workers or engines died while they ran this job. Check their logs and memory.'
  end_job(job, 'failed', job_error(500, 'worker_lost', message))
end

-- For a job that has ended, whether it is in Redis or archived.
local function erase(job)
  local id = job.id
  if job.webhook_due then schedule_webhook(job, false) end
  if job.api then stop_attending(job.api, id) end
  forget_location(job, now)
  now_stores(keys.JOB(id), job, 0)
  set_bytes_in_redis(job, 0)
  erase_all_but_output(id)
  call('UNLINK', keys.OUTPUT(id))
  call('ZREM', keys.INDEX(job.owner, job.status), id)
  call('ZREM', keys.RETAINED(), id)
  call('ZREM', keys.ENDED(), id)
  if job.idempotency_key then call('DEL', keys.IDEMPOTENCY(job.owner, job.idempotency_key)) end
end
