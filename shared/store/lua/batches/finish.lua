-- Ends a batch once every line has its result in storage, and publishes its files.
--
-- Input: its id

local id = ARGV[1]

run_even_when_full()
local batch = load_batch(id)
if not batch or has_lines_in_storage(batch) then return end
if call('EXISTS', keys.WINDOW(id), keys.ENDINGS(id)) > 0 then return end
if call('ZREM', keys.ACTIVE_BATCHES(batch.owner), id) == 0 then return end
if call('EXISTS', keys.ACTIVE_BATCHES(batch.owner)) == 0 then
  for _, stage in ipairs(STAGES) do call('ZREM', keys.VISIT_TURNS(stage), batch.owner) end
end

for _, kind in ipairs({'output', 'error'}) do
  local file_id, bytes = batch[kind .. '_file_id'], batch[kind .. '_bytes']
  if bytes then
    local filename = id .. '_' .. kind .. '.jsonl'
    local file = {id = file_id, owner = batch.owner, purpose = 'batch_output', filename = filename, bytes = bytes}
    publish_file(file, batch.keep_results)
    now_stores(keys.FILE(file_id), file, bytes)
  end
end
call('DEL', keys.STORED_COUNTS(id), keys.QUEUED_LINES(id), keys.QUEUED_BYTES(id))
set_status(batch, batch.stop or 'completed')
call('HINCRBY', keys.FILE(batch.input_file_id), 'readers', -1)
call('ZREM', visits_of(id, 'run'), id)
call('ZADD', keys.RETAINED_BATCHES(), now + batch.keep, id)
announce_ending(batch)
tell_followers(id)
