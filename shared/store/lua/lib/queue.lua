-- The order of the queue. Within a priority owners take turns, within an owner its lanes do, and
-- a lane goes by age. A lane is in its owner's list, and an owner in its queue's, just while it
-- has jobs, so the next job is always three look-ups away.

-- A job that not every worker may claim waits in a subqueue of its priority, in the same order.
local SUSPECTS = '+suspects' -- Each worker claims only as many as its quarantine lets it run.
local LONG = '+long' -- Only the workers with the model's longest context claim these.

local function queues_of(priority)
  return {priority, priority .. SUSPECTS, priority .. LONG}
end

local function lists_of(job)
  local queue = job.priority .. (job.subqueue or '')
  return keys.OWNERS(queue, job.model),
    keys.LANES(queue, job.owner, job.model),
    keys.LANE(queue, job.owner, job.lane, job.model)
end

-- The longest context that a ready worker has offered for the model lately. An interactive job waits
-- only for a worker that is there, and other jobs also for one that may be restarting.
local function longest_context(model, priority)
  local since = now - (priority == 'interactive' and 5 or 300) * SECOND
  return math.max(0, unpack(call('ZRANGEBYSCORE', keys.CONTEXT_LENGTHS(model), since, '+inf')))
end

-- A job that comes back keeps its age, which puts it at the front.
local function join_lane(job)
  local owners, lanes, lane = lists_of(job)
  call('ZADD', lane, job.created_at, job.id)
  -- If either list is missing although the lane had jobs, Redis has evicted it.
  local first_job = call('ZCARD', lane) == 1 or call('EXISTS', owners, lanes) < 2
  local first_lane = first_job and call('LPUSH', lanes, job.lane) == 1
  local first_owner = (first_lane or call('EXISTS', owners) == 0) and call('LPUSH', owners, job.owner) == 1
  -- Behind a backlog there is no one to wake: a worker claims whenever it has room.
  if first_owner then call('PUBLISH', keys.WORK_CHANNEL(job.model), '') end
end

local function leave_lane(job)
  local owners, lanes, lane = lists_of(job)
  if call('ZREM', lane, job.id) == 1 and call('EXISTS', lane) == 0 then
    call('LREM', lanes, 1, job.lane)
    if call('EXISTS', lanes) == 0 then call('LREM', owners, 1, job.owner) end
  end
end

local function enqueue(job, backoff)
  call('ZADD', keys.QUEUED(job.priority, job.model), job.created_at, job.id)
  call('ZADD', keys.EXPIRIES(), now + backoff + job.may_wait, job.id)
  count(keys.QUEUED_COUNTS(), job.model, 1)
  if job.batch then count_queued(job, 1) end
  if backoff > 0 then
    call('ZADD', keys.BACKING_OFF(job.model), now + backoff, job.id)
  else
    join_lane(job)
  end
end

local function dequeue(job)
  call('ZREM', keys.QUEUED(job.priority, job.model), job.id)
  call('ZREM', keys.EXPIRIES(), job.id)
  call('ZREM', keys.BACKING_OFF(job.model), job.id)
  count(keys.QUEUED_COUNTS(), job.model, -1)
  if job.batch then count_queued(job, -1) end
  leave_lane(job)
end

-- The id of the job whose turn it is. Its owner and its lane go to the back. If Redis has evicted the
-- lane, or the owner's list of lanes, that is taken out of the order and the result is nil.
local function take_turn(queue, model)
  local owners = keys.OWNERS(queue, model)
  local owner = call('RPOPLPUSH', owners, owners)
  local lanes = keys.LANES(queue, owner, model)
  local lane = call('RPOPLPUSH', lanes, lanes)
  local id = lane and call('ZRANGE', keys.LANE(queue, owner, lane, model), 0, 0)[1]
  if id then return id end
  call('LPOP', lanes)
  if call('EXISTS', lanes) == 0 then call('LPOP', owners) end
end

-- A job's record as field-value pairs, with its `position` if it is queued.
local function describe(id)
  local record = call('HGETALL', keys.JOB(id))
  local job = as_table(record)
  if job.status == 'queued' then
    local ahead = call('ZRANK', keys.QUEUED(job.priority, job.model), id) or 0
    local owners, lanes, lane = lists_of(job)
    local in_lane = call('ZRANK', lane, id)
    if in_lane then -- However long the others' lanes are, its own gets its turns.
      ahead = math.min(ahead, (in_lane + 1) * call('LLEN', lanes) * call('LLEN', owners) - 1)
    end
    for _, priority in ipairs(PRIORITIES) do
      if priority == job.priority then break end
      ahead = ahead + call('ZCARD', keys.QUEUED(priority, job.model))
    end
    record[#record + 1] = 'position'
    record[#record + 1] = ahead
  end
  return record
end
