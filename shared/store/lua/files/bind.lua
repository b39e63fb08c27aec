-- Ties this Redis to one storage, for as long as there are files or archived jobs, or an API asks.
--
-- Input: the storage's id
-- Reply: 1, or 0 if it is tied to another

local bound = call('GET', keys.STORAGE())
if bound and bound ~= ARGV[1] then return 0 end
run_even_when_full()
call('SET', keys.STORAGE(), ARGV[1])
if call('EXISTS', keys.PURGES(), keys.SEGMENTS()) == 0 then call('EXPIRE', keys.STORAGE(), 5) end
return 1
