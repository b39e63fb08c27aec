-- Ended jobs move to storage, many to a segment. Redis keeps each job's place in its owner's list,
-- its location and its idempotency key. An entry of a segment counts only while a location points
-- to it. Locations and idempotency keys are spread over small hashes, which Redis packs tightly.

-- Seconds of ended jobs that may gather, so that a segment holds more than one.
local GATHERING_TIME = 5 * SECOND
-- A job with this much request and output does not wait in Redis for as long as its events are kept.
local LARGE_JOB = 256 * 1024

-- The hash and the field. Jobs that were submitted in the same second share a hash.
local function location_slot(id)
  return keys.LOCATIONS(id:sub(1, 12)), id:sub(13)
end

-- 'segment offset length', or false.
local function location_of(id)
  return call('HGET', location_slot(id))
end

local function idempotency_slot(owner, idempotency_key)
  local digest = redis.sha1hex(owner .. ' ' .. idempotency_key)
  return keys.ARCHIVED_IDEMPOTENCY(digest:sub(1, 4)), digest:sub(5, 28)
end

-- The id of the archived job that was submitted with this key, or false.
local function archived_by_idempotency_key(owner, idempotency_key)
  local id = call('HGET', idempotency_slot(owner, idempotency_key))
  return id and location_of(id) and id
end

-- `keep` is the time until the job is erased. A job that is about to be erased is not archived,
-- unless Redis is short of memory.
local function schedule_archiving(job, keep)
  local delay = tonumber(job.keep_events)
  if tonumber(keep) <= delay + GATHERING_TIME then
    delay = keep + 60 * SECOND
  elseif call('STRLEN', keys.REQUEST(job.id)) + call('STRLEN', keys.OUTPUT(job.id)) > LARGE_JOB then
    delay = 0
  end
  call('ZADD', keys.ENDED(), now + delay, job.id)
end

local function schedule_cleaning(segment, at)
  call('ZADD', keys.SEGMENTS(), 'LT', at, segment)
end

local function count_in_segment(segment, job, sign)
  call('HINCRBY', keys.SEGMENT(segment), 'jobs', sign)
  call('HINCRBY', keys.SEGMENT(segment), 'stored:' .. job.owner, 0 + sign * (job.stored or 0))
end

-- Drops the job's location, if it has one. Its entry is blanked in storage at `clean_at`.
local function forget_location(job, clean_at)
  local location = location_of(job.id)
  if not location then return end
  local segment = location:match('%S+')
  call('HDEL', location_slot(job.id))
  if job.idempotency_key then call('HDEL', idempotency_slot(job.owner, job.idempotency_key)) end
  count_in_segment(segment, job, -1)
  schedule_cleaning(segment, clean_at)
end

-- Covers all that can change about an ended job, so that a stale copy is noticed.
local function revision_of(job)
  return table.concat({
    call('ZSCORE', keys.RETAINED(), job.id) or '', job.webhook_due or '', job.bookmark or '',
    location_of(job.id) or '',
  }, '|')
end
