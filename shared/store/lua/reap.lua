-- Takes back the jobs of one worker whose lease has ended, or cancels some of the attended jobs of
-- such an API.
--
-- Input:  the length of a worker's lease, the most attended jobs to cancel
-- Reply:  {'worker', id}; {'api', id, 1 if it has more jobs}; or nil
-- Events: those of a job that goes back to the queue; `done`

local lease = tonumber(ARGV[1])

-- This script runs several times a second, so a gap in its runs may be a gap in Redis's service,
-- in which no lease could be renewed. After one, every worker gets a whole lease to show up.
run_even_when_full()
local serving_since = tonumber(call('GET', keys.REAPER())) or now
call('SET', keys.REAPER(), serving_since, 'PX', math.floor(lease / 2 / 1000))
if now - serving_since < lease then return nil end

local worker = due(keys.LEASES(), 1)[1]
if worker then
  dismiss(worker, function(job) lose_machine(job, 'worker_lost') end)
  return {'worker', worker}
end

local api = due(keys.API_LEASES(), 1)[1]
if not api then return nil end
local error = job_error(503, 'api_lost', 'The API that held this call died or lost Redis. Send the call again.')

local function abandon(job)
  interrupt(job, 'cancelled', error)
  release(job, job.status == 'succeeded' and job.keep_events or job.keep_job, job.keep_events)
end

-- Newest first, or workers would start the queued ones in the slots that this frees.
for _, id in ipairs(call('ZREVRANGE', keys.ATTENDED(api), 0, ARGV[2] - 1)) do
  stop_attending(api, id)
  with_job(id, abandon)
end
end_lease_if_unused(api)
return {'api', api, call('EXISTS', keys.ATTENDED(api))}
