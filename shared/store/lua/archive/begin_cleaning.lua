-- Hands out a segment that is due for cleaning. One API cleans at a time.
--
-- Input: a token, for how long the API may take
-- Reply: the segment, or nil

local token, lease = ARGV[1], tonumber(ARGV[2])

local segment = due(keys.SEGMENTS(), 1)[1]
if not segment then return nil end
run_even_when_full()
if not call('SET', keys.ARCHIVE_LOCK('clean'), token, 'NX', 'PX', lease / 1000) then return nil end
call('HDEL', keys.SEGMENT(segment), 'is_open')
call('ZADD', keys.SEGMENTS(), now + 2 * lease, segment)
return segment
