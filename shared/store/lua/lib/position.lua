-- Tells a client why its job has not started: the jobs ahead of it, and its key's limit.
--
-- include: queue, records, token_limits

-- A job's record as field-value pairs. A queued job also gets `position`, which is the jobs ahead
-- of it, and may get `held_by`.
local function record_with_position(id)
  local record = call('HGETALL', keys.JOB(id))
  local job = as_table(record)
  if job.status ~= 'queued' then return record end
  local ahead = call('ZRANK', keys.QUEUED(job.priority, job.model), id) or 0
  local place = place_of(job)
  local in_lane = call('ZRANK', lane_key_of(place), id)
  if in_lane then -- The job's lane gets its turns however long the other lanes are.
    local lanes = call('ZCARD', keys.LANES(place.queue, job.owner, job.model))
    ahead = math.min(ahead, math.max(0, (in_lane + 1) * lanes * call('ZCARD', keys.OWNERS(place.queue, job.model)) - 1))
  end
  for _, priority in ipairs(constants.PRIORITIES) do
    if priority == job.priority then break end
    ahead = ahead + call('ZCARD', keys.QUEUED(priority, job.model))
  end
  record[#record + 1] = 'position'
  record[#record + 1] = ahead
  return with_held_by(record, job.owner)
end
