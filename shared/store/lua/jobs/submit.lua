-- Queues a job. Its request was written to REQUEST in the same transaction, with an expiry.
--
-- Reply: {'queued', record}
--        {'exists', id}        a repeat of this call, or of its idempotency key and body
--        {'conflict', id}      the idempotency key was used with another body
--        {'archived', id}      the idempotency key belongs to a job that is now in storage
--        {'over_limit', name}  one of the owner's limits
--        {'must_wait', name, duration}  with `max_wait`: the budget is used, or the rate needs longer
--        {'full'} or {'over_share'}; see lib/memory.lua
--
-- include: accounts, archive, charges, format, info, lifecycle, memory, placement, position, reservations, token_limits

local id, fields = args.job_id, args.fields

local function refuse(...)
  call('UNLINK', keys.REQUEST(id))
  return {...}
end

-- Assumes that the owner's jobs ahead of this one are of its size.
local function wait_for_rate(account)
  local ahead = call('HGET', keys.OWNER_QUEUED(fields.owner), fields.priority .. ' ' .. fields.model) or 0
  local output = math.min(fields.max_output or DEFAULT_ESTIMATE, DEFAULT_ESTIMATE) * fields.sequences
  return math.ceil((account.debt + ahead * (fields.prompt_tokens + output)) / account.rate)
end

if call('EXISTS', keys.JOB(id)) == 1 then return {'exists', id} end
if location_of(id) then return refuse('exists', id) end

local idempotency = fields.idempotency_key and keys.IDEMPOTENCY(fields.owner, fields.idempotency_key)
local first_id = idempotency and call('GET', idempotency)
if first_id and call('EXISTS', keys.JOB(first_id)) == 1 then
  local same_body = call('HGET', keys.JOB(first_id), 'fingerprint') == fields.fingerprint
  return refuse(same_body and 'exists' or 'conflict', first_id)
end
local archived_id = idempotency and call('HGET', idempotency_slot(fields.owner, fields.idempotency_key))
if archived_id and location_of(archived_id) then return refuse('archived', archived_id) end

local bytes = call('STRLEN', keys.REQUEST(id))
if args.max_queued and call('ZCARD', keys.INDEX(fields.owner, 'queued')) >= args.max_queued then
  return refuse('over_limit', 'max_queued')
end
if args.max_wait then
  local account = load_account(fields.owner)
  local limit, wait = limit_reached(account)
  -- Running jobs may use less of the budget than their estimates, so the caller should soon try again.
  if limit == 'tokens_per_day' then return refuse('must_wait', limit, account.running > 0 and RECHECK or wait) end
  wait = account.rate and wait_for_rate(account) or 0
  if wait > args.max_wait then return refuse('must_wait', 'tokens_per_minute', wait) end
end
if exceeds_max_stored(fields.owner, args.max_stored, bytes) then return refuse('over_limit', 'max_stored') end
local refusal = memory_refusal(fields.owner, bytes)
if refusal or call('PERSIST', keys.REQUEST(id)) == 0 then return refuse(refusal or 'full') end

stamp_format()
if idempotency then call('SET', idempotency, id) end
fields.era = replication_id()
local worker, delay = choose_placement(fields)
fields.reserved_for = worker -- The workers' notification names it.
local job = add_job(id, fields)
charge_for_size(job)
if worker then reserve(job, worker, delay) end
return {'queued', record_with_position(id)}
