-- Lists the workers that hold a lease.
--
-- Reply: the last report of each

local reports = {}
for _, worker in ipairs(call('ZRANGEBYSCORE', keys.LEASES(), now, '+inf')) do
  reports[#reports + 1] = call('HGET', keys.WORKERS(), worker) or nil
end
return reports
