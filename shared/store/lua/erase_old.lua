-- Erases the ended jobs that have been kept for long enough.
--
-- Input: the most to erase
-- Reply: how many were

local ids = due(keys.RETAINED(), ARGV[1])
for _, id in ipairs(ids) do
  call('ZREM', keys.RETAINED(), id)
  with_job(id, erase)
end
return #ids
