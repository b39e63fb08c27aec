-- What the lines of a batch tell it as they come and go. docs/architecture.md draws its life.

-- An API looks whether there is enough to move each time that this much more has ended.
local LOOK_EVERY_RESULTS = 250
local LOOK_EVERY_BYTES = 1024 * 1024

local STAGES = {'validate', 'run'}

local function load_batch(id)
  return load(keys.BATCH(id))
end

local function update_batch(batch, changes)
  write(keys.BATCH(batch.id), batch, changes)
end

-- shared/store/cursors.py explains `fed` and `behind`.
local function has_lines_in_storage(batch)
  return batch.fed ~= batch.last_line or batch.behind ~= nil
end

local function set_status(batch, status)
  update_batch(batch, {status = status, [status .. '_at'] = now})
end

local function visits_of(id, stage)
  return keys.VISITS(stage, call('HGET', keys.BATCH(id), 'owner'))
end

local function ask_for_visit(id, stage)
  if call('HEXISTS', keys.BATCH(id), 'owner') == 0 then return end -- Redis has evicted it.
  if call('ZADD', visits_of(id, stage), 'LT', 'CH', now, id) == 1 then
    call('PUBLISH', keys.VISIT_CHANNEL(stage), '')
  end
end

local function start_running(id)
  call('ZREM', visits_of(id, 'validate'), id)
  ask_for_visit(id, 'run')
end

-- From here on no line starts, and the batch will end as `ending`.
local function stop_batch(batch, ending)
  update_batch(batch, {stop = ending})
  call('DEL', keys.STORED_COUNTS(batch.id))
end

-- By model, how many lines the batches still have in storage, and since when.
local function stored_lines()
  local stored, since = {}, {}
  for _, owner in ipairs(call('ZRANGE', keys.VISIT_TURNS('run'), 0, -1)) do
    local batches = as_table(call('ZRANGE', keys.ACTIVE_BATCHES(owner), 0, -1, 'WITHSCORES'))
    for id, created_at in pairs(batches) do
      for model, lines in pairs(as_table(call('HGETALL', keys.STORED_COUNTS(id)))) do
        stored[model] = (stored[model] or 0) + lines
        since[model] = math.min(since[model] or now, created_at)
      end
    end
  end
  return stored, since
end

local function count_queued(job, change)
  local batch = keys.BATCH(job.batch)
  local queued = call('HINCRBY', batch, 'queued', change)
  call('HINCRBY', batch, 'queued_bytes', change * job.bytes)
  charge(job.owner, 'window_bytes', change * job.bytes)
  if job.is_counted_by_model then
    count(keys.QUEUED_LINES(job.batch), job.model, change)
    count(keys.QUEUED_BYTES(job.batch), job.model, change * job.bytes)
  end
  if change < 0 and queued == tonumber(call('HGET', batch, 'refill_mark')) then
    ask_for_visit(job.batch, 'run')
  end
end

-- An ending's place in the list is its `seq`. Its output stays under the job's key.
local function add_ending(id, line, custom_id, ran, error, bytes)
  local batch = keys.BATCH(id)
  local unmoved = call('RPUSH', keys.ENDINGS(id), '{"line":' .. line .. ',"custom_id":' .. custom_id
    .. ',"ran":' .. tostring(ran) .. ',"bytes":' .. bytes .. ',"error":' .. (error or 'null') .. '}')
  call('HINCRBY', batch, error and 'failed' or 'completed', 1)
  local unmoved_bytes = call('HINCRBY', batch, 'unmoved_bytes', bytes)
  if unmoved % LOOK_EVERY_RESULTS == 0 or unmoved_bytes % LOOK_EVERY_BYTES < bytes then
    ask_for_visit(id, 'run')
  end
end

local function tell_followers(id)
  call('PUBLISH', keys.BATCH_CHANNEL(id), '')
end

local function end_line(job, ran, error)
  add_ending(job.batch, job.line, job.custom_id, ran, error, call('STRLEN', keys.OUTPUT(job.id)))
  tell_followers(job.batch)
  call('ZREM', keys.WINDOW(job.batch), job.id)
  if call('EXISTS', keys.WINDOW(job.batch)) == 0 then ask_for_visit(job.batch, 'run') end
end
