-- Opens a segment for ended jobs that are due to move to storage, once enough have gathered. The
-- jobs stay in Redis until commit.lua. One API writes at a time.
--
-- Input: the segment's name, the most jobs, the most bytes
-- Reply: {1 if the segment is full, {record, time of erasure or '', revision} for each job}, or nil

local LOCK_MILLISECONDS = 10000
-- A segment that is not committed by then is deleted.
local TIME_TO_COMMIT = 600 * SECOND
local EVENT_BYTES = 256

local segment, most_jobs, most_bytes = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])

if call('EXISTS', keys.ENDED()) == 0 or call('EXISTS', keys.ARCHIVE_LOCK('write')) == 1 then return nil end

local in_use, limit = memory_in_use()
local is_early = in_use >= EARLY_ARCHIVE_THRESHOLD
local candidates = call('ZRANGEBYSCORE', keys.ENDED(), '-inf', is_early and '+inf' or now,
  'WITHSCORES', 'LIMIT', 0, most_jobs)
if #candidates == 0 then return nil end

local function size_of(id)
  local bytes = RECORD_BYTES + EVENT_BYTES * call('LLEN', keys.EVENTS(id))
  for _, key in ipairs({keys.REQUEST, keys.OUTPUT, keys.TEXT}) do bytes = bytes + call('STRLEN', key(id)) end
  return bytes
end

run_even_when_full()
local ids, bytes = {}, 0
for i = 1, #candidates, 2 do
  if bytes >= most_bytes then break end
  ids[#ids + 1] = candidates[i]
  local is_measured, size = pcall(size_of, candidates[i])
  bytes = bytes + (is_measured and size or repair(candidates[i], size) or 0)
end

local is_full = #ids == most_jobs or bytes >= most_bytes
local has_waited = now - candidates[2] >= GATHERING_TIME
local frees_memory = in_use >= FAIR_SHARE_THRESHOLD or (is_early and bytes >= SMALL_SHARE * limit)
if not (is_full or has_waited or frees_memory) then return nil end

local jobs = {}
for _, id in ipairs(ids) do
  local job = load_intact_job(id)
  if job then
    jobs[#jobs + 1] = {call('HGETALL', keys.JOB(id)), call('ZSCORE', keys.RETAINED(), id) or '', revision_of(job)}
  else
    drop_job(id)
  end
end
if #jobs == 0 then return nil end

stamp_format()
call('SET', keys.ARCHIVE_LOCK('write'), segment, 'PX', LOCK_MILLISECONDS)
call('HSET', keys.SEGMENT(segment), 'is_open', 1)
call('ZADD', keys.SEGMENTS(), now + TIME_TO_COMMIT, segment)
call('PERSIST', keys.STORAGE())
return {is_full and 1 or 0, jobs}
