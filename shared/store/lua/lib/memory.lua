-- How Redis's memory is shared out. Each limit is a share of `maxmemory`.

-- From here on ended jobs move to storage early.
local EARLY_ARCHIVE_THRESHOLD = 0.5
-- From here on new work is taken only from keys that hold less than SMALL_SHARE.
local FAIR_SHARE_THRESHOLD = 0.75
local SMALL_SHARE = 0.01
-- The rest of Redis's memory is for the answers of the jobs that are already in.
local NEW_WORK_THRESHOLD = 0.8
-- From here on jobs stay queued, which loses nothing, as there may be no room for their answers.
local CLAIM_THRESHOLD = 0.95

-- About what Redis spends on a job's hash and its places in the lists, and on an archived job.
local RECORD_BYTES = 1024
local ARCHIVED_JOB_BYTES = 200
local ENDED_STATUSES = {'succeeded', 'failed', 'cancelled', 'expired'}

-- Returns the share of `maxmemory` that is in use, and `maxmemory`. Both are 0 without a limit.
local function memory_in_use()
  local info = read_info('memory')
  local limit = tonumber(info:match('\nmaxmemory:(%d+)')) or 0
  return limit > 0 and tonumber(info:match('\nused_memory:(%d+)')) / limit or 0, limit
end

-- Records how many bytes of Redis the job takes, and charges its owner for the difference.
local function set_bytes_in_redis(job, bytes)
  local change = bytes - (job.in_redis or 0)
  if job.owner == keys.ANONYMOUS or change == 0 then return end
  charge(job.owner, 'in_redis', change)
  update(job, {in_redis = bytes > 0 and bytes})
end

local function bytes_in_redis(owner)
  local jobs, lines = unpack(call('HMGET', keys.ACCOUNT(owner), 'in_redis', 'window_bytes'))
  local bytes = (jobs or 0) + (lines or 0)
  for _, status in ipairs(ENDED_STATUSES) do
    bytes = bytes + ARCHIVED_JOB_BYTES * call('ZCARD', keys.INDEX(owner, status))
  end
  return bytes
end

-- Why Redis has no room for new work of this size: 'full', 'past_share', or nil if it has room.
local function lack_of_room(owner, bytes)
  local in_use, limit = memory_in_use()
  if in_use >= NEW_WORK_THRESHOLD then return 'full' end
  if in_use < FAIR_SHARE_THRESHOLD or owner == keys.ANONYMOUS then return nil end
  return bytes_in_redis(owner) + bytes >= SMALL_SHARE * limit and 'past_share' or nil
end
