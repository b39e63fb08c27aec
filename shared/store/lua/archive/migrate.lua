-- Takes one step from format 1, which kept ended jobs in Redis, by scheduling some for archiving.
--
-- Input: how many keys to look at
-- Reply: 1 if there are more steps

if not stored_format then return 0 end
if stored_format == keys.FORMAT_VERSION and call('EXISTS', keys.MIGRATION()) == 0 then return 0 end

run_even_when_full()
stamp_format()
local cursor, found = unpack(call('SCAN', call('GET', keys.MIGRATION()), 'MATCH', keys.JOB('*'), 'COUNT', ARGV[1]))
for _, key in ipairs(found) do
  local job = load(key)
  if job and has_ended(job) and not job.api and not location_of(job.id) then
    local erase_at = call('ZSCORE', keys.RETAINED(), job.id)
    schedule_archiving(job, erase_at and erase_at - now or job.keep_job)
  end
end
if cursor == '0' then
  call('DEL', keys.MIGRATION())
  return 0
end
call('SET', keys.MIGRATION(), cursor)
return 1
