-- Erases the ended batches that have been kept for long enough. Their files have their own time.
--
-- Input: the most to erase
-- Reply: how many were

local ids = due(keys.RETAINED_BATCHES(), ARGV[1])
for _, id in ipairs(ids) do
  local batch = load_batch(id)
  call('UNLINK', keys.BATCH(id))
  call('ZREM', keys.RETAINED_BATCHES(), id)
  if batch then call('ZREM', keys.BATCH_INDEX(batch.owner), id) end
  if batch and batch.idempotency_key then
    call('DEL', keys.BATCH_IDEMPOTENCY(batch.owner, batch.idempotency_key))
  end
end
return #ids
