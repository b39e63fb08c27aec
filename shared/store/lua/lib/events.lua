-- A job's log. `done` is not in the list: it is the ended job itself, under the number `done_seq`.

local function nudge_viewers(id)
  call('PUBLISH', keys.JOB_CHANNEL(id), '')
end

-- Redis's replication id, which changes at every restart and fail-over.
local this_era
local function era()
  this_era = this_era or read_info('replication'):match('master_replid:(%x%x%x%x%x%x%x%x%x%x)') or '-'
  return this_era
end

-- An earlier era may have sent events that this one has lost, and whose numbers it will use again.
-- So the first write of an era notes how long the log was, and viewers past that start over.
local function note_fork(job)
  if not job.era or job.era == era() then return end
  local fork = era() .. ':' .. call('LLEN', keys.EVENTS(job.id))
  update(job, {era = era(), forks = (job.forks or '') .. ' ' .. fork})
  nudge_viewers(job.id)
end

-- `fields` is the rest of the event's JSON object. Returns the event's number.
local function emit(job, fields)
  note_fork(job)
  local id = job.id
  local seq = call('LLEN', keys.EVENTS(id)) + 1
  local event = '{"job_id":"' .. id .. '","seq":' .. seq .. ',' .. fields .. '}'
  call('RPUSH', keys.EVENTS(id), event)
  call('PUBLISH', keys.JOB_CHANNEL(id), event)
  return seq
end

-- Takes back the deltas that were sent, if any were. The first one creates the text, even empty.
local function reset_viewers(job)
  call('DEL', keys.TOKEN_IDS(job.id))
  if call('DEL', keys.TEXT(job.id)) == 1 then emit(job, '"type":"reset"') end
end

local function expire_log(id, keep)
  local milliseconds = math.ceil(keep / 1000)
  call('PEXPIRE', keys.EVENTS(id), milliseconds)
  call('PEXPIRE', keys.LARGE_EVENTS(id), milliseconds)
end

-- Returns the number of `done`.
local function close_log(job)
  note_fork(job)
  local seq = call('LLEN', keys.EVENTS(job.id)) + 1
  expire_log(job.id, job.keep_events)
  call('DEL', keys.TOKEN_IDS(job.id))
  nudge_viewers(job.id)
  return seq
end
