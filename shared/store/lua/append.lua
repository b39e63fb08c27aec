-- Adds deltas to the logs of running jobs.
--
-- Input:  the most bytes to publish, then the id, token, seq, entry, text and token ids of each
--         delta. The entry is the event, or '@' and a name.
-- Reply:  for each, 1 if the log now holds it; 0 if the claim is lost, or the log is not as long
--         as the worker thinks
-- Events: `delta`

local largest = tonumber(ARGV[1])

local function note_first_token(job)
  update(job, {has_streamed = 1})
  note_delay(job, 'first_token')
end

local function append(id, token, seq, entry, text, token_ids)
  local large = entry:sub(1, 1) == '@'
  local length = call('LLEN', keys.EVENTS(id))
  local claim, job_era, has_streamed = unpack(call('HMGET', keys.JOB(id), 'claim', 'era', 'has_streamed'))
  if claim ~= token or length < seq - 1 then
    -- A repeat of a delta that did get in must not take its body away.
    if large and call('LINDEX', keys.EVENTS(id), seq - 1) ~= entry then
      call('HDEL', keys.LARGE_EVENTS(id), entry)
    end
    return 0
  end
  if length < seq then -- Otherwise this call was sent before.
    if job_era ~= era() then note_fork(load_job(id)) end
    if not has_streamed then note_first_token(load_job(id)) end
    call('RPUSH', keys.EVENTS(id), entry)
    call('APPEND', keys.TEXT(id), text)
    if token_ids ~= '' then call('APPEND', keys.TOKEN_IDS(id), token_ids) end
    call('PUBLISH', keys.JOB_CHANNEL(id), (large or #entry > largest) and '' or entry)
  end
  return 1
end

run_even_when_full()
local accepted = {}
for i = 2, #ARGV, 6 do
  local id = ARGV[i]
  local has_run, result = pcall(append, id, ARGV[i + 1], tonumber(ARGV[i + 2]), unpack(ARGV, i + 3, i + 5))
  accepted[#accepted + 1] = has_run and result or repair(id, result) or 0
end
return accepted
