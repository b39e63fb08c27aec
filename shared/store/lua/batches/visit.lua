-- Leases a batch that is due for a visit, and notes if it has run out of time or of lines. Owners
-- take turns, and an owner's batches go by how long they have been due. Unless something asks
-- sooner, its next visit is one lease from now.
--
-- Input: the stage, a token, the length of a lease, and an owner to pass over or ''
-- Reply: {record, lines queued or running, rival lanes, time since the last move, 1 if Redis has
--        room for its lines, then by model its stored lines, queued lines and queued bytes}, or nil

-- For all of a key's batches together, since each takes at least one line, however long.
local MOST_WINDOW_BYTES = 128 * 1024 * 1024

local stage, token, lease, passed_over = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4]

local function rivals_of(batch)
  if not batch.model then return 0 end
  return call('LLEN', keys.LANES('bulk', batch.owner, batch.model))
    - call('EXISTS', keys.LANE('bulk', batch.owner, batch.id, batch.model))
end

local function visit(batch)
  local jobs, next_visit = call('ZCARD', keys.WINDOW(batch.id)), now + lease
  if batch.status == 'in_progress' and not batch.stop then
    if jobs == 0 and not has_lines_in_storage(batch) then
      set_status(batch, 'finalizing')
    elseif now >= tonumber(batch.expires_at) then
      stop_batch(batch, 'expired')
      set_status(batch, 'finalizing')
    else
      next_visit = math.min(next_visit, batch.expires_at)
    end
  end
  call('ZADD', visits_of(batch.id, stage), next_visit, batch.id)
  call('ZADD', keys.VISIT_TURNS(stage), now, batch.owner)
  local window_bytes = tonumber(call('HGET', keys.ACCOUNT(batch.owner), 'window_bytes') or 0)
  local has_room = window_bytes < MOST_WINDOW_BYTES and not lack_of_room(batch.owner, 0) and 1 or 0
  return {call('HGETALL', keys.BATCH(batch.id)), jobs, rivals_of(batch), now - batch.moved_at, has_room,
    call('HGETALL', keys.STORED_COUNTS(batch.id)), call('HGETALL', keys.QUEUED_LINES(batch.id)),
    call('HGETALL', keys.QUEUED_BYTES(batch.id))}
end

-- For a batch whose record is gone. Its lines are cancelled, some at each call.
local function drop_batch(id, owner)
  for _, line in ipairs(call('ZREVRANGE', keys.WINDOW(id), 0, 199)) do
    with_job(line, cancel)
    call('ZREM', keys.WINDOW(id), line)
  end
  if call('EXISTS', keys.WINDOW(id)) == 1 then return end
  for _, ending in ipairs(call('LRANGE', keys.ENDINGS(id), 0, -1)) do
    call('UNLINK', keys.OUTPUT(string.format('job_%s%08x', id:sub(7), ending:match('%d+'))))
  end
  call('UNLINK', keys.BATCH(id), keys.ENDINGS(id), keys.STORED_COUNTS(id), keys.QUEUED_LINES(id), keys.QUEUED_BYTES(id))
  for _, each in ipairs(STAGES) do call('ZREM', keys.VISITS(each, owner), id) end
  for _, key in ipairs({keys.ACTIVE_BATCHES, keys.BATCH_INDEX}) do call('ZREM', key(owner), id) end
  report_repair(id, 'dropped')
end

run_even_when_full()
for _, owner in ipairs(call('ZRANGE', keys.VISIT_TURNS(stage), 0, -1)) do
  -- Those that cannot be leased are being visited, and each API visits only a few at a time.
  for _, id in ipairs(owner ~= passed_over and due(keys.VISITS(stage, owner), 100) or {}) do
    if not has_type(keys.BATCH(id), 'hash') then call('UNLINK', keys.BATCH(id)) end
    local batch = load_batch(id)
    if not batch then
      drop_batch(id, owner)
    elseif call('SET', keys.VISITOR(id, stage), token, 'NX', 'PX', lease / 1000) then
      return visit(batch)
    end
  end
end
