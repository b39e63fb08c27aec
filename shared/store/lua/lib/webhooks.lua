-- Each receiver has a queue of its own, so that a slow one stands in no other's way.

local function sort_receiver(owner, receiver)
  local next_at = call('ZRANGE', keys.WEBHOOKS(owner, receiver), 0, 0, 'WITHSCORES')[2]
  if next_at then
    call('ZADD', keys.RECEIVERS(owner), next_at, receiver)
    call('SADD', keys.WEBHOOK_OWNERS(), owner)
  else
    call('ZREM', keys.RECEIVERS(owner), receiver)
    if call('EXISTS', keys.RECEIVERS(owner)) == 0 then call('SREM', keys.WEBHOOK_OWNERS(), owner) end
  end
end

-- A job or a batch that has ended: its record's key, and where its time of erasure is.
local function places_of(id)
  if id:sub(1, 4) == 'job_' then return keys.JOB(id), keys.RETAINED() end
  return keys.BATCH(id), keys.RETAINED_BATCHES()
end

-- With `at` false there is no further attempt. A webhook only names its job or batch, so the time
-- for which that is kept begins only then.
local function schedule_webhook(record, at)
  local key, retained = places_of(record.id)
  local queue = keys.WEBHOOKS(record.owner, record.receiver)
  if at then
    call('ZADD', queue, at, record.id)
    call('ZREM', retained, record.id)
  else
    call('ZREM', queue, record.id)
    call('ZADD', retained, now + (record.keep_job or record.keep), record.id)
    if record.keep_job then schedule_archiving(record, record.keep_job) end
  end
  sort_receiver(record.owner, record.receiver)
  write(key, record, {webhook_due = at})
end

local function announce_ending(record)
  if not record.webhook_url then return end
  schedule_webhook(record, now)
  call('PUBLISH', keys.WEBHOOK_CHANNEL(), '')
end
