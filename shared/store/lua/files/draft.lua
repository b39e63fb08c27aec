-- Notes that a file is about to be uploaded.
--
-- Input: its id, its owner
-- Reply: 1, or 0 if Redis is too full

local id, owner = ARGV[1], ARGV[2]

if memory_in_use() >= NEW_WORK_THRESHOLD then return 0 end
stamp_format()
call('HSET', keys.FILE(id), 'id', id, 'owner', owner, 'draft', 1)
call('ZADD', keys.PURGES(), now + DRAFT_LIFE, id)
call('PERSIST', keys.STORAGE())
return 1
