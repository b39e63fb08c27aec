-- Makes the format check that every script starts with, tries the rights to publish and to reach
-- arq's keys, and tells how Redis is set up.
--
-- Reply: {the text of INFO, 1 if it takes new work, 1 if jobs may start, its era}

call('PUBLISH', keys.JOB_CHANNEL(''), '')
call('EXISTS', keys.REQUEST(''))
local info = read_info('server') .. read_info('cluster') .. read_info('memory') .. read_info('persistence')
local in_use = memory_in_use()
return {info, in_use < NEW_WORK_THRESHOLD and 1 or 0, in_use < CLAIM_THRESHOLD and 1 or 0, era()}
