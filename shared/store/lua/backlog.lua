-- Tells a worker whether there is work for it. No claim does, unless the worker has room for more.
--
-- Input: its models
-- Reply: {the jobs that are queued for them, 1 if jobs may start}

local queued = 0
for _, model in ipairs(ARGV) do queued = queued + (call('HGET', keys.QUEUED_COUNTS(), model) or 0) end
return {queued, memory_in_use() < MEMORY_FOR_CLAIMS and 1 or 0}
