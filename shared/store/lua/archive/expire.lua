-- Erases the jobs of a segment that have been kept for long enough, and says which entries remain.
--
-- Input: the segment, the length of the cleaning's lease, then JSON of each entry: its location, its
--        time of erasure if it has one, and the fields of its record that `erase` reads
-- Reply: {now, the segment's next cleaning as it now stands, the locations that remain}

local segment, lease = ARGV[1], tonumber(ARGV[2])

run_even_when_full()
local remaining = {}
for i = 3, #ARGV do
  local entry = cjson.decode(ARGV[i])
  if location_of(entry.id) == entry.location then
    -- A job whose hash is in Redis is erased by erase_old.lua.
    if tonumber(entry.erase_at or 0) > now or call('EXISTS', keys.JOB(entry.id)) == 1 then
      remaining[#remaining + 1] = entry.location
    else
      erase(entry)
    end
  end
end
-- A job that is deleted after this call lowers this time, so the segment is cleaned again.
call('ZADD', keys.SEGMENTS(), now + 2 * lease, segment)
return {now, now + 2 * lease, remaining}
