-- Renews a worker's lease, stores its report, and settles its claims both ways.
--
-- Input:  worker, lease, report, JSON of its model cards by name, JSON of its tokens by job
-- Reply:  'token id' for each claim that the worker believes in and has lost
-- Events: those of a job that goes back to the queue

local worker, lease, report = ARGV[1], ARGV[2], ARGV[3]
local cards, held = cjson.decode(ARGV[4]), cjson.decode(ARGV[5])

run_even_when_full()
stamp_format()
call('ZADD', keys.LEASES(), now + lease, worker)
call('HSET', keys.WORKERS(), worker, report)
for model, card in pairs(cards) do
  call('ZADD', keys.MODELS(), now, model)
  call('HSET', keys.MODEL_CARDS(), model, card)
end

local claims = as_table(call('HGETALL', keys.CLAIMS(worker)))
for id, token in pairs(claims) do
  local job = held[id] ~= token and load_job(id)
  -- A young claim may simply have crossed this heartbeat on the wire.
  if job and now - job.started_at > lease / 2 then hand_back(job) end
end

local lost = {}
for id, token in pairs(held) do
  if claims[id] ~= token then lost[#lost + 1] = token .. ' ' .. id end
end
return lost
