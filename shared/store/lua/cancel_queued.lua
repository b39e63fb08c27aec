-- Cancels some of an owner's single jobs that are queued for a model.
--
-- Input:  the owner, its lane, the model, the most to cancel, and when the first such call began or ''
-- Reply:  {how many were, that time}. Later jobs stay, so that the calls come to an end.
-- Events: `done`

local owner, lane, model, most = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local began = tonumber(ARGV[5]) or now

local cancelled = 0

local function cancel_if_meant(job)
  if job.owner == owner and job.lane == lane and tonumber(job.created_at) <= began then
    cancel(job)
    cancelled = cancelled + 1
  end
end

local function cancel_among(ids)
  for _, id in ipairs(ids) do
    if cancelled == most then return end
    with_job(id, cancel_if_meant)
  end
end

run_even_when_full()
for _, priority in ipairs(PRIORITIES) do
  for _, queue in ipairs(queues_of(priority)) do
    cancel_among(call('ZRANGE', keys.LANE(queue, owner, lane, model), 0, most - 1))
  end
end
if cancelled < most then cancel_among(call('ZRANGE', keys.BACKING_OFF(model), 0, -1)) end
return {cancelled, began}
