-- Leases the webhooks that are due, as far as an API has room. One that is not settled within its
-- lease comes up again.
--
-- Input: the length of a lease, the most under way for an owner and for a receiver, and JSON of
--        those that the API has under way, by "owner" and by "owner receiver"
-- Reply: {id, owner, receiver, URL, ending, its time, number of the attempt, RunPod's form or ''}
--        for each

local lease, per_owner, per_receiver = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local busy = cjson.decode(ARGV[4])
local taken = {}

local function take(owner, receiver, id)
  local key = places_of(id)
  local record = load(key)
  if not record then -- It was evicted.
    call('ZREM', keys.WEBHOOKS(owner, receiver), id)
    return sort_receiver(owner, receiver)
  end
  write(key, record, {webhook_attempts = (record.webhook_attempts or 0) + 1})
  schedule_webhook(record, now + lease)
  taken[#taken + 1] = {id, owner, receiver, record.webhook_url, record.status,
    record.finished_at or record[record.status .. '_at'], record.webhook_attempts,
    record.runpod_form or ''}
end

for _, owner in ipairs(call('SMEMBERS', keys.WEBHOOK_OWNERS())) do
  run_even_when_full()
  local owners_room = per_owner - (busy[owner] or 0)
  for _, receiver in ipairs(due(keys.RECEIVERS(owner), per_owner)) do
    local room = math.min(owners_room, per_receiver - (busy[owner .. ' ' .. receiver] or 0))
    for _, id in ipairs(room > 0 and due(keys.WEBHOOKS(owner, receiver), room) or {}) do
      take(owner, receiver, id)
      owners_room = owners_room - 1
    end
  end
end
return taken
