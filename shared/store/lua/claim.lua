-- Gives a worker as many jobs as it has room for. If the reply is lost, the worker's heartbeat
-- shows that it is not running them, and they are taken back.
--
-- Input:  worker, token, lease, turn, most jobs, the five numbers of a `Room`, models...
-- Reply:  {id, model, priority, sequences, prompt tokens, timeout, seq of `started`, 1 if it has
--         deltas to go on from, suspicion} for each job
-- Events: `started`; `done` for a job that is found to have expired

-- One claim in this many prefers the lowest priority, so that it keeps moving.
local LOWEST_FIRST_EVERY = 20
local LOWEST_FIRST = {'bulk', 'normal', 'interactive'}

local worker, token, lease = ARGV[1], ARGV[2], ARGV[3]
local turn, most_jobs = tonumber(ARGV[4]), tonumber(ARGV[5])
local room, other_room, other_tokens = tonumber(ARGV[6]), tonumber(ARGV[7]), tonumber(ARGV[8])
local suspects_room, context_length = tonumber(ARGV[9]), tonumber(ARGV[10])
local models = {unpack(ARGV, 11)}

local function end_backoffs(model)
  for _, id in ipairs(due(keys.BACKING_OFF(model), most_jobs)) do
    call('ZREM', keys.BACKING_OFF(model), id)
    with_job(id, join_lane)
  end
end

local function has_interactive_backlog()
  local queued = 0
  for _, model in ipairs(models) do queued = queued + call('ZCARD', keys.QUEUED('interactive', model)) end
  return queued > room
end

local function may_claim_from(queue, priority, model)
  if call('EXISTS', keys.OWNERS(queue, model)) == 0 then return false end
  if queue == priority .. SUSPECTS then return suspects_room > 0 end
  return queue == priority or context_length >= longest_context(model, priority)
end

-- {queue, model} for each queue of this priority that has work for this worker.
local function queues_with_work(priority)
  local found = {}
  for _, model in ipairs(models) do
    for _, queue in ipairs(queues_of(priority)) do
      if may_claim_from(queue, priority, model) then found[#found + 1] = {queue, model} end
    end
  end
  return found
end

local function next_queue()
  local lowest_first = turn % LOWEST_FIRST_EVERY == LOWEST_FIRST_EVERY - 1
  -- A backlog of chats takes all the room there is, so other work must get its turn out of theirs.
  local others_fit = (other_room > 0 and other_tokens > 0) or (lowest_first and has_interactive_backlog())
  for _, priority in ipairs(lowest_first and LOWEST_FIRST or PRIORITIES) do
    local wanted = (priority == 'interactive' or others_fit) and queues_with_work(priority) or {}
    if #wanted > 0 then
      local round = lowest_first and math.floor(turn / LOWEST_FIRST_EVERY) or turn + 1
      return wanted[round % #wanted + 1]
    end
  end
end

-- Here and in `claim`, `+ 0` raises an error for a field that is damaged, so that the job is repaired.
local function start(job, may_wait)
  move(job, 'running', {
    worker = worker, claim = token, started_at = now, may_wait = may_wait,
    attempts = job.attempts + 1,
  })
  call('HSET', keys.CLAIMS(worker), job.id, token)
  count(keys.RUNNING_COUNTS(), job.model, 1)
  local seq = emit(job, '"type":"started","attempt":' .. job.attempts)
  if seq == 1 then note_delay(job, 'wait') end
  local has_sent = job.can_continue and call('EXISTS', keys.TEXT(job.id)) or 0
  return {job.id, job.model, job.priority, job.sequences, job.prompt_tokens, job.timeout + 0, seq,
    has_sent, suspicion_of(job)}
end

local claims = {}

local function claim(job)
  local may_wait = (call('ZSCORE', keys.EXPIRIES(), job.id) or now + job.may_wait) - now
  if may_wait <= 0 then return expire(job) end
  local sequences, tokens = job.sequences + 0, job.prompt_tokens + 0
  claims[#claims + 1] = start(job, may_wait)
  turn = turn + 1
  room, other_room, other_tokens = room - sequences, other_room - sequences, other_tokens - tokens
  local suspicion = suspicion_of(job)
  if suspicion >= GROUPED then suspects_room = suspicion >= SOLE and 0 or suspects_room - 1 end
end

local in_use = memory_in_use()
if in_use >= CLAIM_THRESHOLD then return {} end
-- While answers come faster than they move to storage, only interactive jobs start.
if in_use >= FAIR_SHARE_THRESHOLD and call('EXISTS', keys.ARCHIVE_BACKLOG()) == 1 then other_room = 0 end
run_even_when_full()
for _, model in ipairs(models) do end_backoffs(model) end

for _ = 1, most_jobs do
  local queue = room > 0 and next_queue()
  if not queue then break end
  local id = take_turn(unpack(queue))
  if id then with_job(id, claim) end
end
-- No claim without a lease, or nothing would ever take it back.
if #claims > 0 then call('ZADD', keys.LEASES(), now + lease, worker) end
return claims
