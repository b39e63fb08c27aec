-- Creates a batch, to be validated.
--
-- Input: the id, its completion window, the owner's most batches and stored bytes, then the
--        record's fields and values
-- Reply: {'created', record}  or it was before, by this call or by its idempotency key and body
--        {'conflict', id}     its idempotency key was sent before, with another body
--        {'no_file'}
--        {'past', limit}
--        {'full'}

local id, time_allowed, max_batches, max_stored = unpack(ARGV, 1, 4)
local fields = as_table(ARGV, 5)
local active = keys.ACTIVE_BATCHES(fields.owner)

local function created(batch_id)
  return {'created', call('HGETALL', keys.BATCH(batch_id))}
end

if call('EXISTS', keys.BATCH(id)) == 1 then return created(id) end

local idempotency = fields.idempotency_key
  and keys.BATCH_IDEMPOTENCY(fields.owner, fields.idempotency_key)
local first = idempotency and call('GET', idempotency)
if first then
  local same_body = call('HGET', keys.BATCH(first), 'fingerprint') == fields.fingerprint
  return same_body and created(first) or {'conflict', first}
end
if call('HEXISTS', keys.FILE(fields.input_file_id), 'expires_at') == 0 then return {'no_file'} end
if is_past(max_batches, call('ZCARD', active) + 1) then return {'past', 'max_batches'} end
if is_past(max_stored, would_store(fields.owner, 0)) then return {'past', 'max_stored'} end
if memory_in_use() >= NEW_WORK_THRESHOLD then return {'full'} end

if idempotency then call('SET', idempotency, id) end
fields.id, fields.status, fields.created_at, fields.expires_at = id, 'validating', now, now + time_allowed
fields.fed, fields.moved, fields.moved_at = 0, 0, now
update_batch({id = id}, fields)
call('HINCRBY', keys.FILE(fields.input_file_id), 'readers', 1)
call('ZADD', keys.BATCH_INDEX(fields.owner), 0, id)
call('ZADD', active, now, id)
for _, stage in ipairs(STAGES) do call('ZADD', keys.VISIT_TURNS(stage), 'NX', now, fields.owner) end
ask_for_visit(id, 'validate')
return created(id)
