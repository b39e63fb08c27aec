-- Reads a job.
--
-- Input: its id
-- Reply: its record, which is empty if there is no such job

return describe(ARGV[1])
