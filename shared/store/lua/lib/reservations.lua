-- Reserves queued jobs for the worker whose engine has their prefix cached, or soon will.
--
-- A reserved job stays in its lane, and only its place there changes. So a reservation gives a lane
-- no extra turn, and no job depends on one worker. There are two kinds:
--
-- * A *placed* job is a single job. Other workers see it as if it had arrived a little later.
-- * A *run* is a series of jobs with a common prefix, from a batch or a long list. The worker that
--   claims the first job reserves the others. Those move to the back of the lane.
--
-- include: queue, records

-- A worker takes its own reserved job, unless another job of the lane has waited this much longer.
local MAX_OVERTAKING = 2 * SECOND
-- A run has stopped moving if jobs this much newer are at the front of its lane. Any worker takes it.
local MAX_RUN_DELAY = 120 * SECOND
-- Added to the score of a job in a reserved run. It is over a century, and the sum is still exact.
local END_OF_LANE = 2 ^ 52

-- The members of RESERVED are this text, then the job's creation time in 16 digits, then its id.
local function lane_label(place)
  return table.concat({place.queue, place.owner, place.lane, place.model, ''}, ' ')
end

-- How the labels of an owner's single jobs begin, whichever end user they are for.
local function single_jobs_label(queue, owner)
  return queue .. ' ' .. owner .. ' ' .. constants.SINGLE_JOBS_LANE
end

local function reservation_of(job)
  return string.format('%s%016.0f%s', lane_label(place_of(job)), job.created_at, job.id)
end

-- The arguments for ZRANGEBYLEX that select the members of RESERVED which begin with `start`.
local function beginning_with(start)
  return '[' .. start, '(' .. start .. '\255'
end

local function drop_reservation(job)
  if not job.reserved_for then return end
  call('ZREM', keys.RESERVED(job.reserved_for), reservation_of(job))
  update_job(job, {reserved_for = false})
end

local function reserve(job, worker, delay)
  drop_reservation(job)
  update_job(job, {reserved_for = worker})
  call('ZADD', keys.RESERVED(worker), 0, reservation_of(job))
  local lane_key = lane_key_of(place_of(job))
  call('ZADD', lane_key, 'XX', job.created_at + delay, job.id)
end

-- Returns nil if the record is damaged. The job is then repaired when its turn comes.
local function load_queued_job(id)
  local is_loaded, job = pcall(load_job, id)
  return is_loaded and job and job.status == 'queued' and pcall(reservation_of, job) and job or nil
end

-- Puts the worker's reserved jobs back in their old places. `start` selects lanes by their label.
local function release_reservations(worker, start)
  for _, member in ipairs(call('ZRANGEBYLEX', keys.RESERVED(worker), beginning_with(start))) do
    call('ZREM', keys.RESERVED(worker), member)
    local job = load_queued_job(member:match('job_%w+$'))
    if job then
      update_job(job, {reserved_for = false})
      local lane_key = lane_key_of(place_of(job))
      call('ZADD', lane_key, 'XX', job.created_at, job.id)
    end
  end
end

-- The jobs among `ids` that are in the same run as `first`, and have the same reservation or none.
local function rest_of_run(first, ids)
  local jobs = {}
  for _, id in ipairs(ids) do
    local is_read, run = pcall(call, 'HGET', keys.JOB(id), 'run')
    local job = is_read and run == first.run and load_queued_job(id)
    if job and job.reserved_for == first.reserved_for then jobs[#jobs + 1] = job end
  end
  return jobs
end

-- Called as a worker claims a job. If that job begins a run, the worker reserves the whole run.
local function reserve_rest_of_run(first, worker)
  if not first.run or first.reserved_for then return end
  local lane_key = lane_key_of(place_of(first))
  for _, job in ipairs(rest_of_run(first, call('ZRANGE', lane_key, 1, constants.MAX_RUN_JOBS - 1))) do
    reserve(job, worker, END_OF_LANE)
  end
end

-- Takes the far half of the lane's last run from another worker. Returns the first id of that half.
local function steal_from_last_run(lane_key, worker)
  local ids = call('ZREVRANGE', lane_key, 0, constants.MAX_RUN_JOBS - 1)
  local last = load_queued_job(ids[1])
  local jobs = last and rest_of_run(last, ids) or {}
  local half = math.ceil(#jobs / 2)
  for i = 1, half do reserve(jobs[i], worker, END_OF_LANE) end
  return half > 0 and jobs[half].id or ids[1]
end

-- The id and creation time of the oldest job in the lane that is reserved for the worker, if any.
local function first_reserved(place, lane_key, worker)
  local label, reserved = lane_label(place), keys.RESERVED(worker)
  local from, to = beginning_with(label)
  local member = call('ZRANGEBYLEX', reserved, from, to, 'LIMIT', 0, 1)[1]
  if not member then return nil end
  local id, created_at = member:sub(#label + 17), tonumber(member:sub(#label + 1, #label + 16))
  if created_at and call('ZSCORE', lane_key, id) then return id, created_at end
  call('ZREM', reserved, member) -- The job was damaged, and has been dropped.
  return first_reserved(place, lane_key, worker)
end

-- Chooses the worker's next job in a lane: its own, then one that is nobody's, then another's.
-- Returns the job's id; or nil, and how long the lane's first job is still left to another worker.
local function choose_in_lane(place, worker)
  local lane_key = lane_key_of(place)
  local first_id, score = unpack(call('ZRANGE', lane_key, 0, 0, 'WITHSCORES'))
  score = tonumber(score)
  local own_id, created_at = first_reserved(place, lane_key, worker)
  if own_id and created_at <= score + MAX_OVERTAKING then return own_id end
  if score >= END_OF_LANE then return steal_from_last_run(lane_key, worker) end
  local overdue_id = call('ZRANGEBYSCORE', lane_key, END_OF_LANE, END_OF_LANE + score - MAX_RUN_DELAY, 'LIMIT', 0, 1)[1]
  if overdue_id then return overdue_id end
  -- A job's score can also be ahead of Redis's clock because that clock has been set back.
  local is_read, holder = pcall(call, 'HGET', keys.JOB(first_id), 'reserved_for')
  if score > now and is_read and holder then return nil, score - now end
  return first_id
end
