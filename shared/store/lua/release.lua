-- Lets go of jobs whose caller has been answered, or has left. Those that have not ended are
-- cancelled, and those that succeeded are kept only as long as their events.
--
-- Input:  for how long events are kept from now, ids...
-- Events: `done`

local keep = tonumber(ARGV[1])

run_even_when_full()
for i = 2, #ARGV do
  local job = load_job(ARGV[i])
  if job then
    cancel(job)
    expire_log(job.id, keep)
    if job.status == 'succeeded' then call('ZADD', keys.RETAINED(), 'LT', now + keep, job.id) end
  end
end
