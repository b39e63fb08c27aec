-- Fails a batch that did not pass validation, or whose input is lost. No more lines are read.
--
-- Input: its id, JSON of its errors

run_even_when_full()
local batch = load_batch(ARGV[1])
if not batch or not has_lines_in_storage(batch) then return end

update_batch(batch, {errors = ARGV[2], last_line = batch.fed, behind = false})
stop_batch(batch, 'failed')
start_running(batch.id)
