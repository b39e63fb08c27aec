-- The lanes of a queue. shares.lua decides whose lane has the turn. Within a lane, the oldest job goes
-- first, except as in reservations.lua. Lanes and owners are listed only while they have jobs, so
-- finding the next job takes a few look-ups, however long the queue.
--
-- include: records, shares

-- A job that not every worker may claim waits in a subqueue of its priority, in the same order.
local QUARANTINED = '+suspects' -- Poison-job candidates: each worker's quarantine runs only a few.
local LONG_CONTEXT = '+long' -- Only workers with the model's longest context claim these jobs.
local THROTTLED = '+throttled' -- Long interactive prompts that would now slow a worker's streams.

-- With more queued jobs than this, workers claim whenever they can, and need no notification.
local MAX_NOTIFYING_QUEUE = 256
-- For this long after several owners or lanes have had interactive jobs at once, slots are kept free
-- for a newcomer. See `has_room_for_lane` in capacity.lua.
local CONTENTION_MEMORY_SECONDS = 600

local function queues_of(priority)
  local throttled = priority == 'interactive' and priority .. THROTTLED or nil
  return {priority, priority .. QUARANTINED, priority .. LONG_CONTEXT, throttled}
end

-- A *place* names the lane in which a job waits.
local function place_of(job)
  return {queue = job.priority .. (job.subqueue or ''), owner = job.owner, lane = job.lane, model = job.model}
end

local function lane_key_of(place)
  return keys.LANE(place.queue, place.owner, place.lane, place.model)
end

-- The longest context that a ready worker has recently offered for the model. An interactive job
-- waits only for a worker that is up now. Other jobs also wait for a worker that may be restarting.
local function longest_context(model, priority)
  local since = now - (priority == 'interactive' and 5 or 300) * SECOND
  return math.max(0, unpack(call('ZRANGEBYSCORE', keys.CONTEXT_LENGTHS(model), since, '+inf')))
end

local function count_for_owner(place, change)
  if place.owner == constants.ANONYMOUS_OWNER then return end
  add_to_count(keys.OWNER_QUEUED(place.owner), place.queue:match('%a+') .. ' ' .. place.model, change)
end

-- Records that a party is joining the interactive queue while another party of its level has jobs.
local function note_contention(level, party, model)
  if party.running == 0 and call('HEXISTS', party.hash, party.clock_field) == 1 then
    call('SET', keys.CONTENDED(level, model), 1, 'EX', CONTENTION_MEMORY_SECONDS)
  end
end

-- Gives a lane and its owner turns, unless they have them. Returns whether the lane had none.
local function register_lane(place)
  local is_new = not call('ZSCORE', keys.LANES(place.queue, place.owner, place.model), place.lane)
  local parties = {
    lanes = is_new and load_lane(place) or nil,
    owners = not call('ZSCORE', keys.OWNERS(place.queue, place.model), place.owner) and load_owner(place) or nil,
  }
  for level, party in pairs(parties) do
    if place.queue == 'interactive' then note_contention(level, party, place.model) end
    join_turns(party)
  end
  return is_new
end

local function unregister_lane(place)
  leave_turns(load_lane(place))
  if call('EXISTS', keys.LANES(place.queue, place.owner, place.model)) == 0 then leave_turns(load_owner(place)) end
end

-- Takes away the turns of a lane, or of an owner, whose key Redis has evicted. Returns whether it did.
local function unregister_if_evicted(place)
  local key = place.lane and lane_key_of(place) or keys.LANES(place.queue, place.owner, place.model)
  if call('EXISTS', key) == 1 then return false end
  if place.lane then unregister_lane(place) else leave_turns(load_owner(place)) end
  return true
end

-- A requeued job keeps its creation time, which puts it at the front of its lane.
local function join_lane(job)
  local place = place_of(job)
  count_for_owner(place, call('ZADD', lane_key_of(place), job.created_at, job.id))
  -- A worker can be idle beside a short queue, whose jobs are reserved for other workers.
  local is_short = not job.batch and call('ZCARD', keys.QUEUED(job.priority, job.model)) <= MAX_NOTIFYING_QUEUE
  if register_lane(place) or is_short then call(PUBLISH, keys.WORK_CHANNEL(job.model), job.reserved_for or '') end
end

local function leave_lane(place, id)
  local lane = lane_key_of(place)
  if call('ZREM', lane, id) == 0 then return end
  count_for_owner(place, -1)
  if call('EXISTS', lane) == 0 then unregister_lane(place) end
end

-- Whether the queue has jobs of an owner that is not held.
local function has_turns(queue, model)
  local score = call('ZRANGE', keys.OWNERS(queue, model), 0, 0, 'WITHSCORES')[2]
  return score ~= nil and not is_held_score(score)
end
