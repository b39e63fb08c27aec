-- Tells whether new work that was refused for lack of memory is worth sending again.
--
-- Reply: {whether the owner's work would now be accepted, whether archiving may still free memory}
--
-- include: memory

return {not memory_refusal(args.owner, 0), call('EXISTS', keys.ENDED(), keys.ARCHIVED_RECENTLY()) > 0}
