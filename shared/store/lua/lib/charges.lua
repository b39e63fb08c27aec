-- Charges each attempt's tokens to its owner's share and limits: an estimate at the claim, more while
-- a long answer runs, and the true count at the end.
--
-- A charge belongs to the claim and not to the job, because only the worker knows what a cancelled
-- job has used, and it reports that after the job has ended.
--
-- include: accounts, records, shares, token_limits, usage

-- An output token costs an engine about as much as this many uncached input tokens.
local OUTPUT_WEIGHT = 2
-- Until a lane has had an answer, a sequence is charged its token limit, but at most this much.
local MAX_FIRST_ESTIMATE = 4096
-- The estimate for such a sequence if it has no token limit.
local DEFAULT_ESTIMATE = 256
-- A running sequence is charged this many tokens more than it has had.
local LOOK_AHEAD = 256

local function load_charge(worker, name)
  local stored = call('HGET', keys.CHARGES(worker), name)
  return stored and cjson.decode(stored)
end

-- Sets a charge's counts to `counts`, and charges the difference. `jobs` is 1 at the start, and -1 at the end.
local function adjust_charge(charge, counts, jobs, answer_length)
  local before, after = charge.uncached + OUTPUT_WEIGHT * charge.output, counts.uncached + OUTPUT_WEIGHT * counts.output
  add_service(charge, {
    service = after - before, pending = (jobs < 0 and 0 or after) - before, sequences = jobs * charge.sequences,
    weight = charge.weight, output = answer_length,
  })
  local account = load_account(charge.owner)
  spend(account, counts.input + counts.output - charge.input - charge.output, jobs, charge.opened_at * SECOND)
  charge.input, charge.uncached, charge.output = counts.input, counts.uncached, counts.output
  return account
end

-- Call this before the job leaves its lane, since an empty lane's state is deleted. Returns the tokens
-- charged, with the output weighted by OUTPUT_WEIGHT.
local function open_charge(job, place, worker, token, uncached)
  local limit, sequences = tonumber(job.max_output), job.sequences + 0
  local expected = load_lane(place).mean_output or limit and MAX_FIRST_ESTIMATE or DEFAULT_ESTIMATE
  local charge = {
    queue = place.queue, owner = place.owner, lane = place.lane, model = place.model, sequences = sequences,
    max_output = limit and limit * sequences, opened_at = math.floor(now / SECOND), weight = load_account(place.owner).weight,
    input = 0, uncached = 0, output = 0,
  }
  local output = math.min(limit or expected, expected) * sequences
  adjust_charge(charge, {input = job.prompt_tokens + 0, uncached = uncached, output = output}, 1)
  call('HSET', keys.CHARGES(worker), claim_name(token, job.id), cjson.encode(charge))
  return uncached + OUTPUT_WEIGHT * output
end

-- Keeps the charge of a running attempt ahead of its `output` so far.
local function raise_charge(worker, name, output)
  local charge = load_charge(worker, name)
  local ahead = charge and math.min(output + LOOK_AHEAD * charge.sequences, charge.max_output or math.huge)
  if not charge or ahead <= charge.output then return end
  adjust_charge(charge, {input = charge.input, uncached = charge.uncached, output = ahead}, 0)
  call('HSET', keys.CHARGES(worker), name, cjson.encode(charge))
end

-- Ends a charge. `used` is {input, cached, output}, where the first two are nil if the worker does
-- not know them. Without `used`, the attempt costs its owner nothing.
local function close_charge(worker, name, used, is_answer)
  local charge = load_charge(worker, name)
  if not charge then return end
  call('HDEL', keys.CHARGES(worker), name)
  local counts = {input = 0, uncached = 0, output = 0}
  if used then
    local input, output = used.input or charge.input, used.output
    -- An estimate for an unstreamed job also counts its wait inside the engine.
    if not is_answer then output = math.min(output, charge.max_output or output) end
    local cached_share = 1 - charge.uncached / math.max(1, charge.input)
    counts = {input = input, uncached = input - (used.cached or input * cached_share), output = output}
    add_usage(charge.owner, charge.model, 'input_tokens', input)
    add_usage(charge.owner, charge.model, 'cached_tokens', used.cached or 0)
    add_usage(charge.owner, charge.model, 'output_tokens', output)
    add_to_account(charge.owner, 'input_tokens', input)
    add_to_account(charge.owner, 'output_tokens', output)
  end
  local account = adjust_charge(charge, counts, -1, is_answer and counts.output / charge.sequences)
  if account.rate or account.tokens_per_day or account.max_running then shorten_hold(account) end
end
