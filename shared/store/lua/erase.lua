-- Cancels a job and deletes all that is stored about it.
--
-- Input:  its id
-- Reply:  1, or 0 if there is no such job
-- Events: `done`

run_even_when_full()
local job = load_job(ARGV[1])
if not job then return 0 end
cancel(job)
erase(job)
return 1
