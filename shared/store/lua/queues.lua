-- Measures the queues, at a cost that does not depend on their length.
--
-- Input: models to cover, besides those that have jobs
-- Reply: {model, running, longest wait, queued at each priority...} for each

local running = as_table(call('HGETALL', keys.RUNNING_COUNTS()))
local models = as_table(call('HGETALL', keys.QUEUED_COUNTS()))
for model in pairs(running) do models[model] = true end
for _, model in ipairs(ARGV) do models[model] = true end

local rows = {}
for model in pairs(models) do
  local oldest, lengths = now, {}
  for i, priority in ipairs(PRIORITIES) do
    local queued = keys.QUEUED(priority, model)
    lengths[i] = call('ZCARD', queued)
    oldest = math.min(oldest, tonumber(call('ZRANGE', queued, 0, 0, 'WITHSCORES')[2]) or now)
  end
  rows[#rows + 1] = {model, tonumber(running[model]) or 0, now - oldest, unpack(lengths)}
end
return rows
