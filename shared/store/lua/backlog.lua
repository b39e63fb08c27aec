-- Tells a worker whether there is work for it. No claim does, unless the worker has room for more.
--
-- Input: its models
-- Reply: the name of a `Backlog`

local function has_any(counts)
  for _, model in ipairs(ARGV) do
    if counts[model] then return true end
  end
end

if has_any(as_table(call('HGETALL', keys.QUEUED_COUNTS()))) then
  return memory_in_use() < CLAIM_THRESHOLD and 'queued' or 'redis_full'
end
if has_any(stored_lines()) then
  return memory_in_use() < NEW_WORK_THRESHOLD and 'in_storage' or 'redis_full'
end
return 'none'
