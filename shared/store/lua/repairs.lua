-- Takes the reports of lib/repair.lua, and counts the queued and running jobs again if there are any.
--
-- Reply: 'id dropped' or 'id failed' for each job

local repairs = call('LRANGE', keys.REPAIRS(), 0, -1)
if #repairs == 0 then return repairs end
call('DEL', keys.REPAIRS(), keys.RUNNING_COUNTS())

for model, counted in pairs(as_table(call('HGETALL', keys.QUEUED_COUNTS()))) do
  local queued = 0
  for _, priority in ipairs(PRIORITIES) do queued = queued + call('ZCARD', keys.QUEUED(priority, model)) end
  count(keys.QUEUED_COUNTS(), model, queued - counted)
end
for _, worker in ipairs(call('ZRANGE', keys.LEASES(), 0, -1)) do
  for _, id in ipairs(call('HKEYS', keys.CLAIMS(worker))) do
    local job = load_intact_job(id)
    if job then count(keys.RUNNING_COUNTS(), job.model, 1) end
  end
end
return repairs
