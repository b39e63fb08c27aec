-- Ends lines of a batch that is being stopped. The last go first, or workers would start the
-- queued ones in the slots that this frees.
--
-- Input: its id, the error that they get, the most to end

run_even_when_full()
for _, id in ipairs(call('ZREVRANGE', keys.WINDOW(ARGV[1]), 0, ARGV[3] - 1)) do
  with_job(id, function(job) interrupt(job, 'cancelled', ARGV[2]) end)
end
