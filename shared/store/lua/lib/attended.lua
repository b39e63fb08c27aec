-- An attended job has a caller that waits on a connection to one API. The API holds a lease on such
-- jobs, so that they are cancelled if the API dies.

local API_LEASE = 7 * SECOND

local function attend(job)
  call('ZADD', keys.ATTENDED(job.api), 0, job.id)
  call('ZADD', keys.API_LEASES(), now + API_LEASE, job.api)
end

local function end_lease_if_unused(api)
  if call('EXISTS', keys.ATTENDED(api)) == 0 then call('ZREM', keys.API_LEASES(), api) end
end

local function stop_attending(api, id)
  call('ZREM', keys.ATTENDED(api), id)
  end_lease_if_unused(api)
end

-- For an attended job that has ended. It is erased after `keep`.
local function release(job, keep, keep_events)
  if job.api then stop_attending(job.api, job.id) end
  update(job, {api = false, keep_events = keep_events})
  expire_log(job.id, keep_events)
  call('ZADD', keys.RETAINED(), now + keep, job.id)
  schedule_archiving(job, keep)
end
