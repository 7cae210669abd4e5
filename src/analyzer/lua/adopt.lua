-- Sets where a worker starts on its partitions, if their fences are still as it found them.
-- ARGV, for each: partition, topic, topic id, fence found, fence to set, committed offset or '', complete from or ''.
if not is_sound() or call('HGET', fence, 'server') ~= server then return false end
for at = 1, #ARGV, 7 do
  if (call('HGET', fence, 'next:' .. ARGV[at]) or '') ~= ARGV[at + 3] then return false end
end
for at = 1, #ARGV, 7 do
  local partition, topic, id, _, start, goal, complete_from = unpack(ARGV, at, at + 6)
  if call('HGET', fence, 'server:' .. partition) ~= server then call('HINCRBY', fence, 'adopted', 1) end
  call('HSET', fence, 'topic:' .. topic, id, 'next:' .. partition, start, 'server:' .. partition, server)
  if goal ~= '' then
    call('HINCRBY', fence, 'behind', call('HSET', fence, 'goal:' .. partition, goal))
  elseif call('HDEL', fence, 'goal:' .. partition) == 1 then
    call('HINCRBY', fence, 'behind', -1)
  end
  if (tonumber(complete_from) or -math.huge) > (tonumber(call('HGET', fence, 'complete_from')) or -math.huge) then
    call('HSET', fence, 'complete_from', complete_from)
  end
end
return true
