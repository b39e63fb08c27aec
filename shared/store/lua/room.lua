-- Tells whether new work that was refused for lack of memory should be sent again.
--
-- Input: its owner
-- Reply: {1 if there is room for the owner, 1 if archiving may still free memory}

return {lack_of_room(ARGV[1], 0) and 0 or 1, math.min(1, call('EXISTS', keys.ENDED(), keys.ARCHIVED_LATELY()))}
