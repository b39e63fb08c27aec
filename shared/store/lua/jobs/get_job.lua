-- Reads a job's record, with its position in the queue.
--
-- Reply: the record, which is empty if the job is not in Redis
--
-- include: position

return record_with_position(args.job_id)
