-- Queues a job whose request has just been written under its own key.
--
-- Input: the id, the owner's most queued jobs and stored bytes, then the record's fields and values
-- Reply: {'queued', record}
--        {'exists', id}    this call was sent before, or its idempotency key and body were
--        {'conflict', id}  its idempotency key was, with another body
--        {'archived', id}  its idempotency key was, for a job that is now in storage
--        {'past', limit}
--        {'full'} or {'past_share'}

local id, max_queued, max_stored, fields = ARGV[1], ARGV[2], ARGV[3], as_table(ARGV, 4)

local function refuse(...)
  call('UNLINK', keys.REQUEST(id))
  return {...}
end

if call('EXISTS', keys.JOB(id)) == 1 then return {'exists', id} end
if location_of(id) then return refuse('exists', id) end

local idempotency = fields.idempotency_key and keys.IDEMPOTENCY(fields.owner, fields.idempotency_key)
local first = idempotency and call('GET', idempotency)
if first and call('EXISTS', keys.JOB(first)) == 1 then
  local same_body = call('HGET', keys.JOB(first), 'fingerprint') == fields.fingerprint
  return refuse(same_body and 'exists' or 'conflict', first)
end
local archived = idempotency and archived_by_idempotency_key(fields.owner, fields.idempotency_key)
if archived then return refuse('archived', archived) end

local bytes = call('STRLEN', keys.REQUEST(id))
if is_past(max_queued, call('ZCARD', keys.INDEX(fields.owner, 'queued')) + 1) then
  return refuse('past', 'max_queued')
end
if is_past(max_stored, would_store(fields.owner, bytes)) then
  return refuse('past', 'max_stored')
end
local lack = lack_of_room(fields.owner, bytes)
if lack or call('PERSIST', keys.REQUEST(id)) == 0 then return refuse(lack or 'full') end

stamp_format()
if idempotency then call('SET', idempotency, id) end
fields.era = era()
weigh(add_job(id, fields))
return {'queued', describe(id)}
