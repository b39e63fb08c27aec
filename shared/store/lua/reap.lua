-- Takes back the jobs of one worker whose lease has ended.
--
-- Input:  the length of a lease
-- Reply:  the worker, or nil
-- Events: those of a job that goes back to the queue

local lease = tonumber(ARGV[1])

-- This script runs several times a second, so a gap in its runs may be a gap in Redis's service,
-- in which no lease could be renewed. After one, every worker gets a whole lease to show up.
run_even_when_full()
local serving_since = tonumber(call('GET', keys.REAPER())) or now
call('SET', keys.REAPER(), serving_since, 'PX', math.floor(lease / 2 / 1000))
if now - serving_since < lease then return nil end

local worker = due(keys.LEASES(), 1)[1]
if worker then dismiss(worker, function(job) lose_machine(job, 'worker_lost') end) end
return worker
