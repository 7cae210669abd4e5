-- Sets where a worker starts on its partitions, if their fences are still as it found them.
-- ARGV, for each: partition, topic, topic id, fence found, fence to set, committed offset or '', complete from or ''.
if not is_sound() then return false end
for at = 1, #ARGV, 7 do
  if (call('HGET', fence, 'next:' .. ARGV[at]) or '') ~= ARGV[at + 3] then return false end
end
for at = 1, #ARGV, 7 do
  local partition, topic, id, _, start, goal, complete_from = unpack(ARGV, at, at + 6)
  call('HSET', fence, 'topic:' .. topic, id)
  call('HINCRBY', fence, 'adopted', call('HSET', fence, 'next:' .. partition, start))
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
