-- Renews the lease of an API, which has one while it has attended jobs.
--
-- Input: the API's id

run_even_when_full()
call('ZADD', keys.API_LEASES(), 'XX', now + API_LEASE, ARGV[1])
