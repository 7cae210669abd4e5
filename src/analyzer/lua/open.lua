-- Makes the fence if it is missing, and returns it. Data that no sound fence describes must be swept away first.
-- ARGV: version, definition, bucket, number of input partitions, number of the last reset, keep,
--       1 if the worker has opened it before.
if is_sound() and tonumber(call('HGET', fence, 'resets')) < tonumber(ARGV[5]) then
  -- Redis went back to before a reset, so it holds what must be forgotten.
  call('HSET', fence, 'torn', 1)
end
local kept_for = tonumber(call('HGET', fence, 'keep')) or math.huge
if ARGV[7] == '0' and tonumber(ARGV[6]) > kept_for and call('HGET', fence, 'definition') == ARGV[2] then
  -- A worker has started with a longer `keep`. One that was running may be the last with the old file.
  call('HSET', fence, 'torn', 1)
end
if not is_sound() then
  if call('EXISTS', cells) == 1 then return {} end
  -- If the index of cells was evicted, the sweep has missed their keys.
  local has_orphans = evicted ~= '0' or call('HEXISTS', fence, 'orphans') == 1
  call('DEL', fence, deadlines)
  if has_orphans then call('HSET', fence, 'orphans', 1) end
  call('HSET', fence, 'version', ARGV[1], 'definition', ARGV[2], 'bucket', ARGV[3], 'resets', ARGV[5], 'behind', 0)
  kept_for = math.huge
end
if call('HGET', fence, 'server') ~= server then call('HSET', fence, 'server', server, 'adopted', 0) end
call('HSET', fence, 'evicted', evicted)
call('HDEL', fence, 'may_evict')
if call('HGET', fence, 'definition') == ARGV[2] then
  call('HSET', fence, 'partitions', ARGV[4], 'keep', math.min(kept_for, ARGV[6]))
end
return call('HGETALL', fence)
