-- Lets go of jobs whose caller has been answered, or has left, and cancels those that have not
-- ended. The job that the caller was told of is worth looking up if it did not succeed, and so is
-- any that failed. The rest are kept only as long as their events.
--
-- Input:  for how long jobs are kept from now, and events; the id that the caller has; ids...
-- Events: `done`

local keep_job, keep_events, named = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3]

run_even_when_full()
for i = 4, #ARGV do
  local job = load_job(ARGV[i])
  if job then
    cancel(job)
    local worth_keeping = job.status == 'failed' or (job.id == named and job.status ~= 'succeeded')
    release(job, worth_keeping and keep_job or math.min(keep_job, keep_events), keep_events)
  end
end
