-- Removes a worker that is stopping. Any claim that it has left is handed back.
--
-- Input:  the worker
-- Events: those of a job that goes back to the queue

run_even_when_full()
dismiss(ARGV[1], hand_back)
