-- Ends a visit.
--
-- Input: the batch's id, the stage, the visit's token, 1 if it wants another at once, the number
--        of queued lines at which it wants one (-1 for none), and JSON of the models that it waits for

local id, stage, token, again, refill_mark = ARGV[1], ARGV[2], ARGV[3], ARGV[4], tonumber(ARGV[5])

if call('GET', keys.VISITOR(id, stage)) ~= token then return end
call('DEL', keys.VISITOR(id, stage))
if not load_batch(id) or not call('ZSCORE', visits_of(id, stage), id) then return end

call('HSET', keys.BATCH(id), 'refill_mark', refill_mark, 'waiting_for', ARGV[6])
if again == '1' or tonumber(call('HGET', keys.BATCH(id), 'queued') or 0) <= refill_mark then
  -- No one need be woken, since the API that leaves looks for its next visit at once.
  call('ZADD', visits_of(id, stage), now, id)
end
