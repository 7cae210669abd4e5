-- Notes that this server may evict. Its count of evictions ends with its process, so no later one is trusted with the data.
if call('EXISTS', fence) == 1 then call('HSET', fence, 'may_evict', 1) end
