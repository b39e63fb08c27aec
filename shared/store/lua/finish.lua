-- Acts on the outcome of an attempt, if its claim still stands.
--
-- Input:  id, token, the length that the log should have, tokens read, tokens written, the engine's
--         context length if that was too small or else 0, the outcome, and its output or error. A
--         large output is under its own key instead.
-- Reply:  1, or 0 if the claim is lost or this call was sent before
-- Events: `done`, or `reset` if the job goes back to the queue with deltas that it cannot continue

local MAX_FAULTS = 3
-- The wait doubles from here. Jobs that failed together are spread out by their random ids.
local FIRST_BACKOFF = SECOND / 2

local id, token, logged, read, written, small_context, outcome, body = unpack(ARGV)
local offer = keys.OFFERED_OUTPUT(id, token)

local function finish(job)
  if job.claim ~= token then return false end
  if small_context ~= '0' and tonumber(small_context) < longest_context(job.model, job.priority) then
    call('UNLINK', offer)
    requeue(job, 'handed_back', 0, {attempts = job.attempts - 1, subqueue = LONG})
  elseif outcome == 'answered' and call('LLEN', keys.EVENTS(id)) < tonumber(logged) then
    -- A fail-over has lost deltas, so those that are left would not add up to this answer.
    call('UNLINK', offer)
    hand_back(job)
  elseif outcome == 'answered' then
    if body then
      call('SET', keys.OUTPUT(id), body)
    else
      call('RENAME', offer, keys.OUTPUT(id))
      call('PERSIST', keys.OUTPUT(id))
    end
    charge(job.owner, 'input_tokens', read)
    charge(job.owner, 'output_tokens', written)
    add_to_total(job, 'tokens:input', read)
    add_to_total(job, 'tokens:output', written)
    end_job(job, 'succeeded')
  elseif outcome == 'handed_back' then
    hand_back(job)
  elseif outcome == 'turned_away' then
    turn_away(job)
  elseif outcome == 'started_over' then
    reset_viewers(job)
    hand_back(job)
  elseif outcome == 'crashed' then
    lose_engine(job)
  elseif outcome == 'cut_off' then
    lose_machine(job, 'engine_lost', job.attempts - 1)
  else
    local faults = (job.faults or 0) + 1
    if outcome == 'faulted' and faults < MAX_FAULTS then
      local spread = 1 + tonumber(id:sub(-2), 16) / 512
      requeue(job, 'engine_error', math.floor(FIRST_BACKOFF * 2 ^ (faults - 1) * spread), {faults = faults})
    else
      end_job(job, 'failed', body)
    end
  end
  return true
end

run_even_when_full()
call('DEL', keys.ARQ_TRIES(id))
if call('EXISTS', keys.JOB(id)) == 1 and with_job(id, finish) then return 1 end
call('UNLINK', offer)
return 0
