-- Decides what still fits in a worker during one claim. `free` starts as the worker's `Capacity`
-- (shared/models/job.py), and counts down as jobs are claimed.
--
-- include: queue, retries, shares

-- With more idle lanes than this in its queue, an owner's end users are a flood and not newcomers.
local MAX_NEWCOMERS = 4

-- A newcomer is a lane that runs no job from the main interactive queue. While owners compete, the lanes
-- of a busy owner count only if at most MAX_NEWCOMERS of them are idle.
local function is_newcomer(place, owner_score, lane_score)
  if place.queue ~= 'interactive' or not is_idle_score(lane_score) then return false end
  return is_idle_score(owner_score) or call('EXISTS', keys.CONTENDED('owners', place.model)) == 0
    or call('ZCOUNT', keys.LANES(place.queue, place.owner, place.model), '-inf', IDLE / 2) <= MAX_NEWCOMERS
end

-- Whether a lane may have a job. Where several owners or end users send interactive jobs, the engine's
-- headroom is only for newcomers.
local function has_room_for_lane(free, place)
  if place.is_newcomer then return true end
  if free.sequences <= 0 then return false end
  return free.sequences_below_headroom > 0
    or call('EXISTS', keys.CONTENDED('owners', place.model), keys.CONTENDED('lanes', place.model)) == 0
end

-- Whether more interactive jobs are queued for these models than the worker can take.
local function has_interactive_backlog(free, models)
  local queued = 0
  for _, model in ipairs(models) do
    if has_turns('interactive', model) then queued = queued + call('ZCARD', keys.QUEUED('interactive', model)) end
  end
  return queued > math.min(free.sequences, free.sequences_below_headroom)
end

-- An interactive backlog leaves no capacity for background jobs. So on a lower turn (see claim.lua), a
-- background job may use the interactive capacity.
local function has_room_for_background(free, is_lower_turn, models)
  if not free.allows_background then return false end
  return (free.background_sequences > 0 and free.background_prompt_tokens > 0)
    or (is_lower_turn and has_interactive_backlog(free, models))
end

-- Whether the worker may take the kind of job that waits in this queue or subqueue.
local function has_room_for_queue(free, queue, priority, model)
  if queue == priority .. QUARANTINED then return free.poison_candidates > 0 end
  return queue ~= priority .. LONG_CONTEXT or free.context_length >= longest_context(model, priority)
end

-- Whether an interactive job's prompt is so long that its prefill would now stall the worker's streams.
local function would_stall_streams(free, job, prompt_tokens)
  local is_long = job.priority == 'interactive' and prompt_tokens > constants.SHORT_PROMPT_TOKENS
  return is_long and math.min(prompt_tokens, free.prompt_cost_cap) > free.interactive_prompt_tokens
end

local function use_capacity(free, job, prompt_tokens)
  free.sequences = free.sequences - job.sequences
  free.sequences_with_preemption = free.sequences_with_preemption - job.sequences
  free.sequences_below_headroom = free.sequences_below_headroom - job.sequences
  free.background_sequences = free.background_sequences - job.sequences
  free.background_prompt_tokens = free.background_prompt_tokens - prompt_tokens
  free.interactive_prompt_tokens = free.interactive_prompt_tokens - prompt_tokens
  local crashes = crash_count(job)
  if crashes >= constants.CRASHES_TO_RUN_GROUPED then
    free.poison_candidates = crashes >= constants.CRASHES_TO_RUN_SINGLY and 0 or free.poison_candidates - 1
  end
end
