-- Cancels a job and deletes all that is stored about it.
--
-- Input:  its id, and for an archived job the fields and values that `erase` reads
-- Reply:  1, or 0 if there is no such job
-- Events: `done`

run_even_when_full()
local job = load_job(ARGV[1]) or (ARGV[2] and location_of(ARGV[1]) and as_table(ARGV, 2))
if not job then return 0 end
cancel(job)
erase(job)
return 1
