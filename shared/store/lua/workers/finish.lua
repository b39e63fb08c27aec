-- Ends or requeues jobs according to the outcomes of their attempts, where the claims are still valid.
-- From ARGV[3] on, each attempt takes the ten values of `Ending` in shared/store/endings.py.
-- `body` is the output or the error. A large output is in STAGED_OUTPUT instead. The tokens are
-- charged even if the job has been cancelled meanwhile, but not if the job is requeued.
--
-- Reply:  for each attempt, 0 if the claim is lost or this call is a repeat
-- Events: `done`; or `reset` if the job is requeued with deltas that it cannot continue from
--
-- include: charges, events, lifecycle, queue, records, repair, retries, totals

local MAX_FAULTS = 3
-- The wait after a first retryable error. It doubles with each further error.
local FIRST_BACKOFF = SECOND / 2
local MAX_REJECTION_BACKOFF = 30 * SECOND

-- One handler for each `Outcome` in shared/models/outcome.py.
local handlers = {requeued = requeue_without_penalty}

function handlers.succeeded(job, ending)
  -- A failover has lost deltas, so the remaining deltas would not add up to this output.
  if call('LLEN', keys.EVENTS(job.id)) < ending.log_length then return requeue_without_penalty(job) end
  if ending.body ~= '' then
    call('SET', keys.OUTPUT(job.id), ending.body)
  else
    call('RENAME', keys.STAGED_OUTPUT(job.id, ending.token), keys.OUTPUT(job.id))
    call('PERSIST', keys.OUTPUT(job.id))
  end
  add_to_total(job, 'tokens:input', ending.input_tokens)
  add_to_total(job, 'tokens:output', ending.output_tokens)
  end_job(job, 'succeeded')
end

function handlers.permanent_error(job, ending)
  end_job(job, 'failed', ending.body)
end

function handlers.retryable_error(job, ending)
  local faults = (job.faults or 0) + 1
  if faults >= MAX_FAULTS then return give_up(job, ending.body) end
  -- The random end of the id spreads out the retries of jobs that failed together.
  local jitter = 1 + tonumber(job.id:sub(-2), 16) / 512
  requeue(job, 'engine_error', math.floor(FIRST_BACKOFF * 2 ^ (faults - 1) * jitter), {faults = faults})
end

-- vLLM answers 503 for ever to a job that is too large for its queue. So a rejected job backs off
-- for twice as long as it has been rejected so far, which lets the jobs behind it pass. Unlike other
-- backoffs, this time counts towards `expires_in`.
function handlers.rejected(job)
  local since = job.turned_away_at or now
  local backoff = math.min(2 * (now - since), MAX_REJECTION_BACKOFF)
  requeue(job, 'handed_back', backoff, {attempts = job.attempts - 1, turned_away_at = since})
  call('ZADD', keys.EXPIRIES(), now + job.may_wait, job.id)
end

function handlers.restarted(job)
  reset_stream(job)
  requeue_without_penalty(job)
end

function handlers.crashed(job)
  local crashes = (job.crashes or 0) + 1
  if crashes < MAX_CRASHES then
    return requeue(job, 'engine_lost', 0, {crashes = crashes, attempts = job.attempts - 1})
  end
  local message = 'The engine crashed or hung ' .. crashes .. ' times while it ran this job, the last'
    .. " time beside nothing but interactive jobs. See vLLM's log."
  give_up(job, job_error(502, 'engine_error', message))
end

function handlers.crashed_while_streaming(job)
  record_loss(job, 'engine_lost', job.attempts - 1)
end

local function end_attempt(id, token, worker, outcome, body, log_length, exceeded_context, input, cached, output)
  local ending = {
    token = token, body = body, log_length = log_length + 0,
    input_tokens = tonumber(input), output_tokens = tonumber(output),
  }
  local is_requeued = false
  local accepted = call('EXISTS', keys.JOB(id)) == 1 and with_job(id, function(job)
    if job.claim ~= token then return false end
    if exceeded_context ~= '0' and exceeded_context + 0 < longest_context(job.model, job.priority) then
      -- The job did not fit this engine's context, and another engine has a longer context.
      requeue(job, 'handed_back', 0, {attempts = job.attempts - 1, subqueue = LONG_CONTEXT})
    else
      handlers[outcome](job, ending)
    end
    is_requeued = job.status == 'queued'
    return true
  end)
  local used = not is_requeued and ending.output_tokens
    and {input = ending.input_tokens, cached = tonumber(cached), output = ending.output_tokens}
  close_charge(worker, claim_name(token, id), used, used and outcome == 'succeeded')
  if outcome == 'succeeded' and body == '' then call('UNLINK', keys.STAGED_OUTPUT(id, token)) end
  return accepted and 1 or 0
end

allow_writes_when_full()
local accepted = {}
for i = 3, #ARGV, 10 do accepted[#accepted + 1] = end_attempt(unpack(ARGV, i, i + 9)) end
return accepted
