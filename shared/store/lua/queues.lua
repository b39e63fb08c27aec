-- Measures the queues, at a cost that follows the number of models and active batches, and not
-- their length. The lines that batches still have in storage count as queued.
--
-- Input: models to cover, besides those that have jobs
-- Reply: {model, running, {queued, longest wait} at each priority...} for each

local running = as_table(call('HGETALL', keys.RUNNING_COUNTS()))
local models = as_table(call('HGETALL', keys.QUEUED_COUNTS()))
for model in pairs(running) do models[model] = true end
for _, model in ipairs(ARGV) do models[model] = true end

local stored, stored_since = stored_lines()
for model in pairs(stored) do models[model] = true end

local function measure(priority, model)
  local queued = keys.QUEUED(priority, model)
  local length = call('ZCARD', queued)
  local oldest = tonumber(call('ZRANGE', queued, 0, 0, 'WITHSCORES')[2]) or now
  if priority == 'bulk' and stored[model] then
    length, oldest = length + stored[model], math.min(oldest, stored_since[model])
  end
  return {length, math.max(0, now - oldest)}
end

local rows = {}
for model in pairs(models) do
  local row = {model, tonumber(running[model]) or 0}
  for _, priority in ipairs(PRIORITIES) do row[#row + 1] = measure(priority, model) end
  rows[#rows + 1] = row
end
return rows
