-- Renews a worker's lease, stores its report, and settles its claims both ways.
--
-- Input:  worker, lease, report, JSON of its model cards by name, JSON of its tokens by job, and
--         its engine's context length if it is ready, or else 0
-- Reply:  'token id' for each claim that the worker believes in and has lost
-- Events: those of a job that goes back to the queue

local worker, lease, report = ARGV[1], ARGV[2], ARGV[3]
local cards, held = cjson.decode(ARGV[4]), cjson.decode(ARGV[5])
local context_length = tonumber(ARGV[6])

run_even_when_full()
stamp_format()
call('ZADD', keys.LEASES(), now + lease, worker)
call('HSET', keys.WORKERS(), worker, report)
for model, card in pairs(cards) do
  call('ZADD', keys.MODELS(), now, model)
  if context_length > 0 then call('ZADD', keys.CONTEXT_LENGTHS(model), now, context_length) end
  -- A model is listed with the longest context that it is served with.
  local set = context_length >= longest_context(model, 'interactive') and 'HSET' or 'HSETNX'
  call(set, keys.MODEL_CARDS(), model, card)
end

-- A young claim may simply have crossed this heartbeat on the wire.
local function take_back_if_old(job)
  if now - job.started_at > lease / 2 then hand_back(job) end
end

local claims = as_table(call('HGETALL', keys.CLAIMS(worker)))
for id, token in pairs(claims) do
  if held[id] ~= token then with_job(id, take_back_if_old) end
end

local lost = {}
for id, token in pairs(held) do
  if claims[id] ~= token then lost[#lost + 1] = token .. ' ' .. id end
end
return lost
