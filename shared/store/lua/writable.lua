-- Fails unless Redis takes writes. A replica answers PING and reads, but no job can be queued in it.
-- The write changes nothing, so it reaches neither the append-only file nor the replicas.

run_even_when_full()
return 1
