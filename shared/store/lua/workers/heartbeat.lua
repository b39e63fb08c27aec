-- Renews a worker's lease, saves its status and models, and reconciles its claims: a job that the
-- worker is not running is requeued, and a claim that the worker has lost is reported.
-- `context_length` is 0 unless the worker is ready. `cache` is nil unless the worker is ready and its
-- engine has a prefix cache. `output_by_claim` has the tokens so far of long answers.
-- `offered_cards_by_model` has the models that the worker loads on demand.
--
-- Reply:  {'TOKEN ID' for each lost claim, the worker's entry in DRAINS or ''}
-- Events: `reset` for a requeued job
--
-- include: charges, format, prefix_cache, queue, records, repair, retries

allow_writes_when_full()
stamp_format()
call('ZADD', keys.LEASES(), now + args.lease, args.worker)
call('HSET', keys.WORKERS(), args.worker, args.status)
for model, card in pairs(args.cards_by_model) do
  call('ZADD', keys.MODELS(), now, model)
  if args.context_length > 0 then call('ZADD', keys.CONTEXT_LENGTHS(model), now, args.context_length) end
  -- A model is listed with the longest context that any worker offers for it.
  local set = args.context_length >= longest_context(model, 'interactive') and 'HSET' or 'HSETNX'
  call(set, keys.MODEL_CARDS(), model, card)
end
for model, card in pairs(args.offered_cards_by_model) do
  call('ZADD', keys.MODELS(), now, model)
  call('HSETNX', keys.MODEL_CARDS(), model, card)
end

if args.cache then
  update_cache(args.worker, args.cards_by_model, args.cache)
elseif not args.is_ready or call('EXISTS', keys.CACHE(args.worker)) == 1 then
  forget_cache(args.worker)
end
-- The worker sends running totals, so a repeated heartbeat adds nothing.
for result, tokens in pairs(args.cache_counts) do
  local added = tokens - tonumber(call('HGET', keys.CACHE_COUNTS(args.worker), result) or tokens)
  call('HSET', keys.CACHE_COUNTS(args.worker), result, tokens)
  for model in pairs(added > 0 and args.cards_by_model or {}) do
    call('HINCRBY', keys.TOTALS(model), 'prefix_cache:' .. result, added)
  end
end

-- A recent claim may simply have been made after the worker sent this heartbeat.
local function requeue_unless_recent(job)
  if now - job.started_at > args.lease / 2 then requeue_without_penalty(job) end
end

local claims = read_hash(keys.CLAIMS(args.worker))
for id, token in pairs(claims) do
  if args.tokens_by_job[id] ~= token then with_job(id, requeue_unless_recent) end
end

for name, output in pairs(args.output_by_claim) do raise_charge(args.worker, name, output) end
-- A charge is left over if its job was requeued above, or ended before the worker had started it.
for _, name in ipairs(call('HKEYS', keys.CHARGES(args.worker))) do
  local token, id = name:match('(%S+) (.*)')
  if args.tokens_by_job[id] ~= token and now - load_charge(args.worker, name).opened_at * SECOND > args.lease then
    close_charge(args.worker, name)
  end
end

local lost = {}
for id, token in pairs(args.tokens_by_job) do
  if claims[id] ~= token then lost[#lost + 1] = claim_name(token, id) end
end
return {lost, call('HGET', keys.DRAINS(), args.worker) or ''}
