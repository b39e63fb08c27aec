-- Ends the jobs that have waited for as long as they may.
--
-- Input:  the most to end
-- Reply:  how many were
-- Events: `done`

local ids = due(keys.EXPIRIES(), ARGV[1])
for _, id in ipairs(ids) do
  call('ZREM', keys.EXPIRIES(), id)
  with_job(id, expire)
end
return #ids
