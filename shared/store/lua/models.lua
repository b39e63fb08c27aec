-- Lists the models that workers have served lately, and forgets the others.
--
-- Input: for how long a model is remembered
-- Reply: their cards, the latest first

for _, model in ipairs(call('ZRANGEBYSCORE', keys.MODELS(), '-inf', now - ARGV[1])) do
  call('ZREM', keys.MODELS(), model)
  call('HDEL', keys.MODEL_CARDS(), model)
  call('DEL', keys.TOTALS(model), keys.CONTEXT_LENGTHS(model))
end

local cards = {}
for _, model in ipairs(call('ZREVRANGE', keys.MODELS(), 0, -1)) do
  cards[#cards + 1] = call('HGET', keys.MODEL_CARDS(), model) or nil
end
return cards
