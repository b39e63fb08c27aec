-- Gives a worker as many jobs as fit its capacity (lib/capacity.lua). These are steps 4 to 7 of the
-- policy in worker/claimer.py, repeated for each job:
--
--   4. `next_queue`      the highest priority that has work, and the models in rotation
--   5. `next_lane`       the owner and the lane that have the turn (lib/shares.lua, lib/token_limits.lua)
--   6. `choose_in_lane`  the lane's oldest job, or one whose prefix the worker has (lib/reservations.lua)
--   7. `try_claim`       starts the job, unless it has expired, its batch has changed, or its prompt must wait
--
-- If a step finds no job, the claim tries the next lane, owner or priority.
-- If the reply is lost, the worker's heartbeat shows that it is not running these jobs, and they are requeued.
--
-- Reply:  {jobs, the time until a job that is reserved or held may be taken, or 0; and if
--         `lowest_priority` is given, the tokens charged, and `still_waiting`}
--         Each job has the fields of `_as_claim` in shared/store/claims.py.
-- Events: `started`; `done` for a job that turns out to have expired
--
-- include: batch_controls, capacity, charges, events, info, lifecycle, memory, prefix_cache, queue, records
-- include: repair, reservations, retries, shares, token_limits, totals

-- A claim passes over at most this many lanes of one owner, so that it still reaches other owners.
local MAX_LANES_PASSED = 32
local MAX_OWNERS_WEIGHED = 16
-- The worker fetches a larger request itself.
local MAX_INLINE_REQUEST_BYTES = 16 * 1024

local free = {
  sequences = args.sequences, sequences_with_preemption = args.sequences_with_preemption,
  sequences_below_headroom = args.sequences_below_headroom, background_sequences = args.background_sequences,
  background_prompt_tokens = args.background_prompt_tokens, interactive_prompt_tokens = args.interactive_prompt_tokens,
  prompt_cost_cap = args.prompt_cost_cap, poison_candidates = args.poison_candidates, context_length = args.context_length,
  allows_background = args.allows_background,
}
-- The parts of the reply.
local claims, charged, retry_after = {}, 0, nil
-- For each sorted set of owners or lanes: how many of its first members this claim has passed over.
local passed_over = {}
-- The queues in which every owner has been passed over, or is held.
local is_queue_blocked = {}
-- The queues that this claim has found empty. It is cleared when a job moves to another queue.
local is_queue_empty = {}

local function pass_over(key)
  passed_over[key] = (passed_over[key] or 0) + 1
end

local function retry_within(delay)
  retry_after = math.min(retry_after or delay, delay)
end

-- Step 4: the queue.

local function has_work(queue, model)
  local owners = keys.OWNERS(queue, model)
  if is_queue_blocked[owners] or is_queue_empty[owners] then return false end
  is_queue_empty[owners] = not has_turns(queue, model)
  return not is_queue_empty[owners]
end

-- Returns {queue, model} for each queue of this priority that has work for this worker.
local function queues_with_work(priority)
  local found = {}
  for _, model in ipairs(args.models) do
    for _, queue in ipairs(queues_of(priority)) do
      if has_work(queue, model) and has_room_for_queue(free, queue, priority, model) then found[#found + 1] = {queue, model} end
    end
  end
  return found
end

-- Rotates through the queues of the highest priority that has work. Every LOWER_PRIORITY_EVERY jobs there
-- is a *lower turn*, which has a rotation of its own, through the queues of all lower priorities.
local function next_queue()
  local job_number = args.jobs_claimed + #claims + 1
  local is_lower_turn = job_number % constants.LOWER_PRIORITY_EVERY == 0
  local background_fits = has_room_for_background(free, is_lower_turn, args.models)
  local highest, lower = {}, {}
  for _, priority in ipairs(constants.PRIORITIES) do
    local into = #highest == 0 and highest or lower
    if priority == 'interactive' or background_fits then
      for _, queue in ipairs(queues_with_work(priority)) do into[#into + 1] = queue end
    end
    if not is_lower_turn and (#highest > 0 or priority == args.lowest_priority) then break end
  end
  local queues = #lower > 0 and lower or highest
  local rotation = is_lower_turn and job_number / constants.LOWER_PRIORITY_EVERY or job_number
  return #queues > 0 and queues[rotation % #queues + 1]
end

-- Step 5: the owner and the lane.

local function next_in_turn(key)
  local index = passed_over[key] or 0
  return unpack(call('ZRANGE', key, index, index, 'WITHSCORES'))
end

-- Returns the place of the lane that has the turn in this queue. Returns nil if that lane or its owner
-- cannot have a job now, and the next call then tries the next lane or owner.
local function next_lane(queue, model)
  local owners = keys.OWNERS(queue, model)
  local owner, owner_score = next_in_turn(owners)
  is_queue_blocked[owners] = not owner or is_held_score(owner_score)
  if is_queue_blocked[owners] then return end

  local lane, lane_score = next_in_turn(keys.LANES(queue, owner, model))
  local place = {queue = queue, owner = owner, lane = lane, model = model}
  local limit, duration = limit_reached(load_account(owner))
  if limit then
    hold_owner(place, duration)
  elseif not unregister_if_evicted(place) then
    place.is_newcomer = lane and is_newcomer(place, owner_score, lane_score)
    if lane and has_room_for_lane(free, place) then return place end
    pass_over(owners)
  end
end

local function pass_over_lane(place)
  local lanes = keys.LANES(place.queue, place.owner, place.model)
  pass_over(lanes)
  if passed_over[lanes] == MAX_LANES_PASSED then pass_over(keys.OWNERS(place.queue, place.model)) end
end

-- Step 6, the job, is `choose_in_lane` in lib/reservations.lua.

-- Step 7: the start of the job.

-- `+ 0` raises an error if a field is not a number, so that the job is repaired.
local function start(job, place, may_wait, prompt_tokens)
  charged = charged + open_charge(job, place, args.worker, args.token, prompt_tokens)
  reserve_rest_of_run(job, args.worker)
  remember_prefixes(job, args.worker, prompt_tokens)
  change_status(job, 'running', {
    worker = args.worker, claim = args.token, started_at = now, may_wait = may_wait,
    attempts = job.attempts + 1, subqueue = job.subqueue ~= THROTTLED and job.subqueue,
  })
  call('HSET', keys.CLAIMS(args.worker), job.id, args.token)
  add_to_count(keys.RUNNING_COUNTS(), job.model, 1)
  local seq = emit(job, '"type":"started","attempt":' .. job.attempts)
  if seq == 1 then observe_delay(job, 'wait') end
  local has_deltas = job.can_continue and call('EXISTS', keys.TEXT(job.id)) or 0
  local size = tonumber(redis.pcall('STRLEN', keys.REQUEST(job.id))) -- The worker reports a damaged request.
  return {job.id, job.model, job.priority, job.sequences, prompt_tokens, job.timeout + 0, seq,
    has_deltas, crash_count(job), job.is_streamed and 1 or 0, job.owner, now - job.created_at, job.headers or '',
    job.batch and 1 or 0, place.is_newcomer and 1 or 0, job.api and 1 or 0,
    size ~= nil and size <= MAX_INLINE_REQUEST_BYTES and call('GET', keys.REQUEST(job.id))}
end

-- Moves a long prompt out of its lane, so that short prompts can pass it. A job that is already in a
-- subqueue stays there, and its owner is passed over.
local function set_aside(job, place)
  if job.subqueue then return pass_over(keys.OWNERS(place.queue, place.model)) end
  drop_reservation(job)
  leave_lane(place_of(job), job.id)
  update_job(job, {subqueue = THROTTLED})
  is_queue_empty = {}
  join_lane(job)
end

local function try_claim(job, place)
  if needs_batch_controls(job) then -- Its batch is paused, or has a new priority.
    is_queue_empty = {}
    return apply_batch_controls(job)
  end
  local may_wait = (call('ZSCORE', keys.EXPIRIES(), job.id) or now + job.may_wait) - now
  if may_wait <= 0 then return expire(job) end
  local prompt_tokens = uncached_tokens(job, args.worker)
  if would_stall_streams(free, job, prompt_tokens) then return set_aside(job, place) end
  claims[#claims + 1] = start(job, place, may_wait, prompt_tokens)
  use_capacity(free, job, prompt_tokens)
end

-- For the choice between a Cluster's partitions: the highest priority that has jobs left for this
-- worker, and the total weight of their first owners.
local function still_waiting()
  is_queue_blocked = {}
  for _, priority in ipairs(constants.PRIORITIES) do
    local weights, total = {}, 0
    for _, queue in ipairs(queues_with_work(priority)) do
      for _, owner in ipairs(call('ZRANGEBYSCORE', keys.OWNERS(unpack(queue)), '-inf', MAX_UNHELD_SCORE, 'LIMIT', 0, MAX_OWNERS_WEIGHED)) do
        weights[owner] = load_account(owner).weight
      end
    end
    for _, weight in pairs(weights) do total = total + weight end
    if total > 0 then return priority, tostring(total) end
  end
end

-- The claim itself.

local in_use = memory_in_use()
if in_use >= CLAIM_THRESHOLD or call('HGET', keys.DRAINS(), args.worker) == '1' then return {{}, 0} end
-- While outputs arrive faster than they move to storage, only interactive jobs start.
if in_use >= FAIR_SHARE_THRESHOLD and call('EXISTS', keys.ARCHIVE_BACKLOG()) == 1 then free.allows_background = false end
allow_writes_when_full()
for _, model in ipairs(args.models) do sweep_due_jobs(keys.BACKING_OFF(model), join_lane, args.max_jobs) end
release_due_owners()

-- There are extra iterations, since a lane that is passed over yields no job.
for _ = 1, 3 * args.max_jobs do
  local queue = free.sequences_with_preemption > 0 and #claims < args.max_jobs and next_queue()
  if not queue then break end
  local place = next_lane(unpack(queue))
  if place then
    local id, delay = choose_in_lane(place, args.worker)
    if id then
      with_job(id, function(job) try_claim(job, place) end)
    else
      retry_within(delay)
      pass_over_lane(place)
    end
  end
end

local next_release = time_to_next_release()
if next_release then retry_within(next_release) end
-- Every claim needs a lease, or nothing would requeue its job if the worker died.
if #claims > 0 then call('ZADD', keys.LEASES(), now + args.lease, args.worker) end
if not args.lowest_priority then return {claims, retry_after or 0} end
return {claims, retry_after or 0, charged, still_waiting()}
