-- What every script starts with: the format check, the clock, and reading and writing a record.

local call = redis.call

local stored_format = tonumber(call('GET', keys.FORMAT()))
if stored_format and stored_format > keys.FORMAT_VERSION then
  return redis.error_reply('NEWER_FORMAT ' .. stored_format)
end

local SECOND = 1000000
local clock = call('TIME')
local now = clock[1] * SECOND + clock[2]

local PRIORITIES = {'interactive', 'normal', 'bulk'}

-- Data of an older format also gets a cursor, from which archive/migrate.lua goes on.
local function stamp_format()
  if stored_format == keys.FORMAT_VERSION then return end
  call('SET', keys.FORMAT(), keys.FORMAT_VERSION)
  if stored_format then call('SET', keys.MIGRATION(), 0) end
  stored_format = keys.FORMAT_VERSION
end

-- Redis at its memory limit refuses a script whose first write may grow memory, but never stops
-- one halfway. A script that brings work to an end therefore starts with a write that cannot.
local function run_even_when_full()
  call('DEL', keys.JOB(''))
end

-- Empty where the host forbids INFO.
local function read_info(section)
  local info = redis.pcall('INFO', section)
  return type(info) == 'string' and info or ''
end

local function as_table(list, first)
  local fields = {}
  for i = first or 1, #list, 2 do fields[list[i]] = list[i + 1] end
  return fields
end

local function load(key)
  local record = as_table(call('HGETALL', key))
  return record.id and record
end

-- Writes `changes` to the record and to the loaded copy. `false` removes a field.
local function write(key, record, changes)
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
  return load(keys.JOB(id))
end

local function update(job, changes)
  write(keys.JOB(job.id), job, changes)
end

local function count(counts, model, change)
  if call('HINCRBY', counts, model, change) <= 0 then call('HDEL', counts, model) end
end

local function due(sorted_set, limit)
  return call('ZRANGEBYSCORE', sorted_set, '-inf', now, 'LIMIT', 0, limit)
end
