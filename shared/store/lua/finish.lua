-- Acts on the outcome of an attempt, if its claim still stands.
--
-- Input:  id, token, outcome, and its output or error. A large output is under its own key instead.
-- Reply:  1, or 0 if the claim is lost or this call was sent before
-- Events: `done`, or `reset` if the job goes back to the queue after it sent deltas

local MAX_FAULTS = 3
-- The wait doubles from here. Jobs that failed together are spread out by their random ids.
local FIRST_BACKOFF = SECOND / 2

local id, token, outcome, body = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local offer = keys.OFFERED_OUTPUT(id, token)

run_even_when_full()
call('DEL', keys.ARQ_TRIES(id))
local job = load_job(id)
if not job or job.claim ~= token then
  call('UNLINK', offer)
  return 0
end

if outcome == 'answered' then
  if body then
    call('SET', keys.OUTPUT(id), body)
  else
    call('RENAME', offer, keys.OUTPUT(id))
    call('PERSIST', keys.OUTPUT(id))
  end
  end_job(job, 'succeeded')
elseif outcome == 'handed_back' then
  hand_back(job)
else
  local faults = (job.faults or 0) + 1
  if outcome == 'faulted' and faults < MAX_FAULTS then
    local spread = 1 + tonumber(id:sub(-2), 16) / 512
    requeue(job, math.floor(FIRST_BACKOFF * 2 ^ (faults - 1) * spread), {faults = faults})
  else
    end_job(job, 'failed', body)
  end
end
return 1
