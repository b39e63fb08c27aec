-- Moves a job's bookmark, unless another reader has.
--
-- Input: its id, the bookmark that was read or '', and the new one, which is unique
-- Reply: 1 if the job now has the new one

local id, read, new = unpack(ARGV)

run_even_when_full()
local job = load_job(id)
if job and (job.bookmark or '') == read then update(job, {bookmark = new}) end
return job and job.bookmark == new and 1 or 0
