-- Takes the next lines of a batch into its window: as jobs, whose requests have just been written
-- under their own keys, or as endings if they cannot run.
--
-- Input: the batch's id; its `fed` and `behind` (or '') before these lines, and after them; JSON of
--        their counts by model; the timeout of a job; 1 if it has several models; then for each line
--        its job's id, number, custom_id as JSON, error or '', model, endpoint, sequences and prompt
--        tokens
-- Reply: 1, or 0 if they are not the next lines, or the batch or Redis takes no more jobs

-- It is the batch that expires, so its jobs may wait for longer than any batch does.
local MAY_WAIT = 30 * 86400 * SECOND
local FIRST, FIELDS = 9, 8

local id, was_fed, was_behind, fed, behind, counts, timeout, has_several_models = unpack(ARGV, 1, FIRST - 1)

local batch = load_batch(id)
if not batch or not has_lines_in_storage(batch) then return 0 end
if batch.fed ~= was_fed or (batch.behind or '') ~= was_behind then return 0 end

local requests = {}
for i = FIRST, #ARGV, FIELDS do
  if ARGV[i + 3] == '' then requests[#requests + 1] = keys.REQUEST(ARGV[i]) end
end
-- The visit began with room for new work. These requests may have used it up, which is no reason
-- to refuse them, or a long line would never get in.
if #requests > 0 and (batch.stop or memory_in_use() >= CLAIM_THRESHOLD
    or call('EXISTS', unpack(requests)) < #requests) then
  call('UNLINK', unpack(requests))
  return 0
end

run_even_when_full()
update_batch(batch, {fed = fed, behind = behind ~= '' and behind})
for model, lines in pairs(cjson.decode(counts)) do count(keys.STORED_COUNTS(id), model, -lines) end
for i = FIRST, #ARGV, FIELDS do
  local job_id, line, custom_id, error, model, endpoint, sequences, tokens = unpack(ARGV, i, i + FIELDS - 1)
  if error == '' then
    call('PERSIST', keys.REQUEST(job_id))
    call('ZADD', keys.WINDOW(id), line, job_id)
    add_job(job_id, {
      batch = id, line = line, custom_id = custom_id, bytes = call('STRLEN', keys.REQUEST(job_id)),
      owner = batch.owner, lane = id, priority = 'bulk', model = model, endpoint = endpoint,
      sequences = sequences, prompt_tokens = tokens, timeout = timeout, expires_in = MAY_WAIT,
      metadata = '{}', is_counted_by_model = has_several_models == '1' and 1,
    })
  else
    add_ending(id, line, custom_id, false, error, 0)
  end
end
tell_followers(id)
return 1
