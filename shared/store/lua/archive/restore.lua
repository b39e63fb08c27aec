-- Brings an archived job's hash back into Redis, so that it can be changed. Its bodies stay in
-- storage, and it is archived again later.
--
-- Input: its id, the location that was read, its time of erasure, then its fields and values

local id, location, erase_at = unpack(ARGV, 1, 3)

run_even_when_full()
if location_of(id) ~= location or call('EXISTS', keys.JOB(id)) == 1 then return end
local job = {id = id}
update(job, as_table(ARGV, 4))
set_bytes_in_redis(job, RECORD_BYTES + #job.metadata)
call('ZADD', keys.RETAINED(), erase_at, id)
schedule_archiving(job, erase_at - now)
