-- Every script that may write goes on with this. The server's count of evictions ends with its process, so the fence
-- must remember the loss.
if has_evicted() then call('HSET', fence, 'torn', 1, 'orphans', 1) end
