-- Creates, ends and erases jobs. docs/architecture.md draws a job's states.
--
-- include: accounts, archive, batch_lines, events, proxied_jobs, queue, records, reservations, totals, usage
-- include: webhooks

-- A succeeded job cannot be retried, so a request larger than this is deleted on success.
local MAX_KEPT_REQUEST_BYTES = 16 * 1024
-- Older reports are dropped, as when a long queue is purged faster than an API can log it.
local MAX_END_REPORTS = 10000

-- The JSON of a `JobError`.
local function job_error(status, code, message)
  local kind = status < 500 and 'invalid_request_error' or 'server_error'
  return cjson.encode({status = status, code = code, message = message, type = kind, param = cjson.null})
end

local function has_ended(job)
  return job.status ~= 'queued' and job.status ~= 'running'
end

-- Moves the job to its owner's index for `status`. Batch lines are in no index.
local function index_job(job, status)
  if job.batch then return end
  if job.status then call('ZREM', keys.INDEX(job.owner, job.status), job.id) end
  call('ZADD', keys.INDEX(job.owner, status), 0, job.id)
end

-- Charges the job's owner for the job's current size.
local function charge_for_size(job)
  if job.owner == constants.ANONYMOUS_OWNER then return end
  local bytes = RECORD_BYTES + #job.metadata + #(job.webhook_url or '') + #(job.error or '') + body_bytes(job.id)
  set_stored_bytes(keys.JOB(job.id), job, bytes)
  set_bytes_in_redis(job, bytes)
end

-- A job with a `backoff` counts as queued, but joins its lane only after that time (see claim.lua).
-- `may_wait` is what is left of its `expires_in`.
local function enqueue(job, backoff)
  call('ZADD', keys.QUEUED(job.priority, job.model), job.created_at, job.id)
  call('ZADD', keys.EXPIRIES(), now + backoff + job.may_wait, job.id)
  add_to_count(keys.QUEUED_COUNTS(), job.model, 1)
  if job.batch then count_queued_line(job, 1) end
  if backoff > 0 then
    call('ZADD', keys.BACKING_OFF(job.model), now + backoff, job.id)
  else
    join_lane(job)
  end
end

local function dequeue(job)
  call('ZREM', keys.QUEUED(job.priority, job.model), job.id)
  call('ZREM', keys.EXPIRIES(), job.id)
  call('ZREM', keys.BACKING_OFF(job.model), job.id)
  add_to_count(keys.QUEUED_COUNTS(), job.model, -1)
  if job.batch then count_queued_line(job, -1) end
  drop_reservation(job)
  leave_lane(place_of(job), job.id)
end

local function add_job(id, fields)
  local job = {id = id, owner = fields.owner, batch = fields.batch}
  index_job(job, 'queued')
  fields.id, fields.status, fields.created_at = id, 'queued', fields.created_at or now
  fields.attempts, fields.may_wait = 0, fields.expires_in
  update_job(job, fields)
  enqueue(job, 0)
  if job.api then add_proxied_job(job) end
  return job
end

-- Takes the job out of the queue or off its worker, and writes the new status with `changes`.
local function change_status(job, status, changes)
  if job.status == 'queued' then
    if not job.is_paused then dequeue(job) end
  elseif job.status == 'running' then
    call('HDEL', keys.CLAIMS(job.worker), job.id)
    if job.prefixes then call('SREM', keys.RUNNING_SINGLE_JOBS(job.priority, job.worker), job.id) end
    add_to_count(keys.RUNNING_COUNTS(), job.model, -1)
    changes.claim = false
    if status == 'queued' then changes.worker = false end
  end
  index_job(job, status)
  changes.status = status
  update_job(job, changes)
end

local function erase_all_but_output(id)
  call('UNLINK', keys.JOB(id), keys.REQUEST(id), keys.TEXT(id), keys.EVENTS(id), keys.LARGE_EVENTS(id))
end

-- The job of a batch line is erased as it ends. Only the line's result and output remain.
local function end_batch_job(job, status, error)
  change_status(job, status, {})
  if job.is_paused then set_bytes_in_redis(job, 0) end
  if status == 'cancelled' then
    error = error or job_error(409, 'cancelled', 'The job of this line was cancelled.')
  end
  end_line(job, status == 'succeeded' or status == 'failed', error)
  erase_all_but_output(job.id)
end

-- Asks an API to log the end of a job, when no worker will. See `EndReport` in shared/store/job_reports.py.
local function report_end(job, status)
  if job.batch then return end
  call('RPUSH', keys.END_REPORTS(), cjson.encode({
    job_id = job.id, status = status, owner = job.owner, model = job.model, priority = job.priority,
    worker = job.worker, headers = job.headers, waited = ((job.started_at or now) - job.created_at) / SECOND,
  }))
  call('LTRIM', keys.END_REPORTS(), -MAX_END_REPORTS, -1)
end

local function end_job(job, status, error)
  add_to_total(job, 'endings:' .. status, 1)
  count_request(job)
  if job.batch then return end_batch_job(job, status, error) end
  if job.status == 'queued' then report_end(job, status) end
  change_status(job, status, {finished_at = now, error = error, done_seq = close_log(job), prefixes = false})
  call('ZADD', keys.RETAINED(), now + job.keep_job, job.id)
  if status == 'succeeded' then
    call('DEL', keys.TEXT(job.id))
    local request = keys.REQUEST(job.id)
    if call('STRLEN', request) > MAX_KEPT_REQUEST_BYTES then call('UNLINK', request) end
  end
  charge_for_size(job)
  if not job.api then schedule_archiving(job, job.keep_job) end
  start_webhook(job)
end

local function expire(job)
  local message = 'The job waited for longer than its `expires_in` of ' .. job.expires_in / SECOND
    .. ' s. Check that a worker serves its model, or allow more time.'
  end_job(job, 'expired', job_error(504, 'expired', message))
end

-- Ends a job that has not ended yet, and tells its worker to abort. `status` defaults to 'cancelled'.
local function interrupt(job, status, error)
  if job.status == 'running' then
    call(PUBLISH, keys.ABORT_CHANNEL(job.worker), claim_name(job.claim, job.id))
  end
  if not has_ended(job) then end_job(job, status or 'cancelled', error) end
end

-- Deletes an ended job, whether it is in Redis or archived, and refunds its owner.
local function erase(job)
  local id = job.id
  if job.webhook_due then schedule_webhook(job, false) end
  if job.api then remove_proxied_job(job.api, id) end
  forget_location(job, now)
  set_stored_bytes(keys.JOB(id), job, 0)
  set_bytes_in_redis(job, 0)
  erase_all_but_output(id)
  call('UNLINK', keys.OUTPUT(id))
  call('ZREM', keys.INDEX(job.owner, job.status), id)
  call('ZREM', keys.RETAINED(), id)
  call('ZREM', keys.ENDED(), id)
  if job.idempotency_key then call('DEL', keys.IDEMPOTENCY(job.owner, job.idempotency_key)) end
end
