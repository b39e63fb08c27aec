-- Ends the cleaning of a segment.
--
-- Input: the segment, the cleaning's token, the time that expire.lua gave, and the time of the next
--        cleaning or '' if the segment has been deleted
-- Reply: how many jobs were dropped because storage had lost their entries

local segment, token, leased_until, next_cleaning = unpack(ARGV)

local function drop_lost_jobs(record)
  local owners = {}
  for field, bytes in pairs(record) do
    local owner = field:match('^stored:(.*)')
    if owner then
      owners[#owners + 1] = owner
      charge(owner, 'stored', 0 - bytes)
    end
  end
  for prefix in record.id_prefixes:gmatch('%S+') do
    for suffix, location in pairs(as_table(call('HGETALL', keys.LOCATIONS(prefix)))) do
      if location:match('%S+') == segment then
        local id = prefix .. suffix
        local job = load_job(id)
        call('HDEL', keys.LOCATIONS(prefix), suffix)
        if job then
          job.stored = nil -- It was refunded above.
          erase(job)
        end
        for _, owner in ipairs(owners) do
          for _, status in ipairs(ENDED_STATUSES) do call('ZREM', keys.INDEX(owner, status), id) end
        end
      end
    end
  end
end

run_even_when_full()
if call('GET', keys.ARCHIVE_LOCK('clean')) ~= token then
  -- This API was too slow, and may have overwritten the work of another. So the work is done again.
  schedule_cleaning(segment, now)
  return 0
end
call('DEL', keys.ARCHIVE_LOCK('clean'))

if next_cleaning ~= '' then
  if tonumber(call('ZSCORE', keys.SEGMENTS(), segment)) == tonumber(leased_until) then
    call('ZADD', keys.SEGMENTS(), next_cleaning, segment)
  end
  return 0
end

local record = as_table(call('HGETALL', keys.SEGMENT(segment)))
local lost = tonumber(record.jobs or 0)
if lost > 0 then drop_lost_jobs(record) end
call('DEL', keys.SEGMENT(segment))
call('ZREM', keys.SEGMENTS(), segment)
return lost
