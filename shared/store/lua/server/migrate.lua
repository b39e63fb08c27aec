-- Takes one step of the migration from an older format, by scanning some keys. Format 1 kept ended jobs
-- in Redis, and formats 1 to 3 kept the turns of owners and lanes in lists, and had no OWNER_QUEUED.
--
-- Reply: whether there are more steps
--
-- include: archive, format, lifecycle, queue, records

local KEYS_PER_STEP = 1000

local function schedule_if_ended(job)
  if job and has_ended(job) and not job.api and not location_of(job.id) then
    local erase_at = call('ZSCORE', keys.RETAINED(), job.id)
    schedule_archiving(job, erase_at and erase_at - now or job.keep_job)
  end
end

-- Counts an owner's jobs of one priority and model anew, since SCAN may return a lane twice.
local function recount_for_owner(owner, priority, model)
  local count = 0
  for _, queue in ipairs(queues_of(priority)) do
    for _, lane in ipairs(call('ZRANGE', keys.LANES(queue, owner, model), 0, -1)) do
      count = count + call('ZCARD', keys.LANE(queue, owner, lane, model))
    end
  end
  call('HDEL', keys.OWNER_QUEUED(owner), priority .. ' ' .. model)
  count_for_owner({queue = priority, owner = owner, model = model}, count)
end

-- What the names of this partition's keys begin with.
local prefix = keys.FORMAT():sub(1, -#'format' - 1)

local function migrate(key)
  local name = key:sub(#prefix + 1)
  local queue, owner, lane, model = name:match('^lane:([^:]*):([^:]*):([^:]*):(.*)')
  if queue then
    register_lane({queue = queue, owner = owner, lane = lane, model = model})
    recount_for_owner(owner, queue:match('%a+'), model)
  elseif name:find('^job:') then
    schedule_if_ended(load_record(key))
  elseif name:find('^owners:') or name:find('^lanes:') then
    call('UNLINK', key)
  end
end

if not stored_format then return false end
if stored_format == keys.FORMAT_VERSION and call('EXISTS', keys.MIGRATION()) == 0 then return false end

allow_writes_when_full()
stamp_format()
local cursor, found = unpack(call('SCAN', call('GET', keys.MIGRATION()), 'MATCH', prefix .. '*', 'COUNT', KEYS_PER_STEP))
for _, key in ipairs(found) do migrate(key) end
if cursor == '0' then call('DEL', keys.MIGRATION()) else call('SET', keys.MIGRATION(), cursor) end
return cursor ~= '0'
