-- Decides whose turn it is in a queue: which owner, and then which of that owner's lanes.
--
-- Owners and lanes are both *parties*. A party's *service* is the tokens that it has had, divided by
-- its weight. The turn goes to a party that has nothing running, or else to the one with the least
-- service. A party that joins the queue starts level with the others, so idle time earns no credit.
-- That level leaves out `pending`: the service of running jobs, which may yet be refunded.
--
-- Each party that has queued jobs is in a sorted set of turns, OWNERS or LANES. SERVICE has a field
-- for each party with queued or running jobs, and a *clock* for each set, which is virtual time: the
-- service at which the next party joins. A lane's field is 'OWNER LANE', and a clock's ends in a space.

-- A party's score is its service. IDLE is added for a party with nothing running, so that it sorts first.
-- HELD is the score of an owner at a limit, so that it sorts last.
local IDLE, HELD = -2 ^ 50, 2 ^ 51
local MAX_UNHELD_SCORE = HELD / 4
-- Each new party starts with this much more service than the last, so they go in order of arrival.
local JOIN_STEP = 0.25

local function load_party(hash, turns, member, field, clock_field)
  local stored = call('HGET', hash, field) or '0 0 0 '
  local service, pending, running, mean_output = stored:match('(%S+) (%S+) (%S+) (%S*)')
  return {
    hash = hash, turns = turns, member = member, field = field, clock_field = clock_field,
    service = tonumber(service), pending = tonumber(pending),
    running = tonumber(running), mean_output = tonumber(mean_output),
  }
end

-- `place` is {queue, owner, lane, model}.
local function load_owner(place)
  return load_party(keys.SERVICE(place.queue, place.model), keys.OWNERS(place.queue, place.model),
    place.owner, place.owner, ' ')
end

local function load_lane(place)
  return load_party(keys.SERVICE(place.queue, place.model), keys.LANES(place.queue, place.owner, place.model),
    place.lane, place.owner .. ' ' .. place.lane, place.owner .. ' ')
end

local function score_of(party)
  return party.service + (party.running == 0 and IDLE or 0)
end

local function is_idle_score(score)
  return tonumber(score) < IDLE / 2
end

local function is_held_score(score)
  return tonumber(score) > MAX_UNHELD_SCORE
end

local function clock_of(party)
  return tonumber(call('HGET', party.hash, party.clock_field) or 0)
end

-- Removes a party that has no jobs, with its lanes' clock, and deletes the hash if no party is left.
local function forget_party(party)
  call('HDEL', party.hash, party.field, party.field .. ' ')
  if call('HLEN', party.hash) == 1 then call('HDEL', party.hash, ' ') end
end

local function save_party(party)
  local score = call('ZSCORE', party.turns, party.member)
  if score then
    call('ZADD', party.turns, is_held_score(score) and HELD or score_of(party), party.member)
  elseif party.running <= 0 then
    return forget_party(party)
  elseif call('EXISTS', party.turns) == 0 and party.service - party.pending > clock_of(party) then
    -- With no party waiting, advance the clock, so that later arrivals start level.
    call('HSET', party.hash, party.clock_field, party.service - party.pending)
  end
  call('HSET', party.hash, party.field, string.format('%.2f %.2f %d %s', party.service, party.pending, party.running, party.mean_output or ''))
end

-- The least service, without what is pending, of the two parties that are next in turn beside this one:
-- the first that has nothing running, and the first that has. Nil if there is neither.
local function least_settled_service(party)
  local least
  for _, range in ipairs({{'-inf', IDLE / 2}, {IDLE / 2, MAX_UNHELD_SCORE}}) do
    local member = call('ZRANGEBYSCORE', party.turns, range[1], range[2], 'LIMIT', 0, 1)[1]
    local other = member and load_party(party.hash, party.turns, member, party.field:sub(1, -#party.member - 1) .. member)
    if other then least = math.min(least or math.huge, other.service - other.pending) end
  end
  return least
end

-- Gives the party turns, from now on.
local function join_turns(party)
  local clock = math.max(clock_of(party) + JOIN_STEP, least_settled_service(party) or 0)
  call('HSET', party.hash, party.clock_field, clock)
  party.service = math.max(party.service, clock)
  call('ZADD', party.turns, score_of(party), party.member)
  save_party(party)
end

local function leave_turns(party)
  call('ZREM', party.turns, party.member)
  save_party(party)
end

-- Applies `change` to a lane and its owner. It is {service, pending, sequences, weight}, and has `output`
-- if an answer of that length has just ended.
local function add_service(place, change)
  local lane, output = load_lane(place), change.output
  if output then lane.mean_output = math.floor((lane.mean_output or output) * 0.8 + output * 0.2 + 0.5) end
  for _, party in ipairs({lane, load_owner(place)}) do
    local weight = party == lane and 1 or change.weight
    party.service, party.running = party.service + change.service / weight, math.max(0, party.running + change.sequences)
    party.pending = party.running > 0 and party.pending + change.pending / weight or 0
    save_party(party)
  end
end
