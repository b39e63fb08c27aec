-- A job's log. `done` is not in the list: it is the ended job itself, under the number `done_seq`.

local function nudge_viewers(id)
  call('PUBLISH', keys.JOB_CHANNEL(id), '')
end

-- `fields` is the rest of the event's JSON object. Returns the event's number.
local function emit(id, fields)
  local seq = call('LLEN', keys.EVENTS(id)) + 1
  local event = '{"job_id":"' .. id .. '","seq":' .. seq .. ',' .. fields .. '}'
  call('RPUSH', keys.EVENTS(id), event)
  call('PUBLISH', keys.JOB_CHANNEL(id), event)
  return seq
end

-- Takes back the deltas of an attempt, if it sent any. The first one creates the text, even empty.
local function reset_viewers(id)
  if call('DEL', keys.TEXT(id)) == 1 then emit(id, '"type":"reset"') end
end

local function expire_log(id, keep)
  local milliseconds = math.ceil(keep / 1000)
  call('PEXPIRE', keys.EVENTS(id), milliseconds)
  call('PEXPIRE', keys.LARGE_EVENTS(id), milliseconds)
end

-- Returns the number of `done`.
local function close_log(job)
  local seq = call('LLEN', keys.EVENTS(job.id)) + 1
  expire_log(job.id, job.keep_events)
  nudge_viewers(job.id)
  return seq
end
