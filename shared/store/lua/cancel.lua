-- Cancels a job that has not ended, and tells its worker.
--
-- Input:  its id
-- Events: `done`

run_even_when_full()
local job = load_job(ARGV[1])
if job then cancel(job) end
