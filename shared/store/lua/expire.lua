-- Ends the jobs that have waited for as long as they may.
--
-- Input:  the most to end
-- Reply:  how many were
-- Events: `done`

local ids = due(keys.EXPIRIES(), ARGV[1])
for _, id in ipairs(ids) do
  call('ZREM', keys.EXPIRIES(), id)
  local job = load_job(id)
  if job then expire(job) end
end
return #ids
