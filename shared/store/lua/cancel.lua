-- Cancels a job that has not ended, and tells its worker.
--
-- Input:  its id, and an error if it is to fail instead
-- Events: `done`

run_even_when_full()
local job = load_job(ARGV[1])
if job then cancel(job, ARGV[2]) end
