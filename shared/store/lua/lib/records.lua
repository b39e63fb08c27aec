-- Reads and writes records: the hashes that hold the state of a job, a batch or a file.

-- Turns {field, value, field, value...} into a table.
local function as_table(list)
  local fields = {}
  for i = 1, #list, 2 do fields[list[i]] = list[i + 1] end
  return fields
end

local function read_hash(key)
  return as_table(call('HGETALL', key))
end

-- Returns nil if there is no such record. All its values are strings.
local function load_record(key)
  local record = read_hash(key)
  return record.id and record
end

-- Writes `changes` to Redis and to the loaded `record`. A value of `false` removes the field.
local function update_record(key, record, changes)
  local set, removed = {}, {}
  for field, value in pairs(changes) do
    if value then
      set[#set + 1] = field
      set[#set + 1] = value
    elseif record[field] then
      removed[#removed + 1] = field
    end
    record[field] = value or nil
  end
  if #set > 0 then call('HSET', key, unpack(set)) end
  if #removed > 0 then call('HDEL', key, unpack(removed)) end
end

local function load_job(id)
  return load_record(keys.JOB(id))
end

local function update_job(job, changes)
  update_record(keys.JOB(job.id), job, changes)
end

-- As `Claim.name` in shared/store/claims.py.
local function claim_name(token, job_id)
  return token .. ' ' .. job_id
end

-- Changes one model's entry in a hash of counts, and removes the entry at zero.
local function add_to_count(key, model, change)
  if call('HINCRBY', key, model, change) <= 0 then call('HDEL', key, model) end
end

-- The members of a sorted set of times whose time has come, earliest first.
local function due_members(key, limit)
  return call('ZRANGEBYSCORE', key, '-inf', now, 'LIMIT', 0, limit)
end
