-- Sets where a worker starts on its partitions, if their fences are still as it found them.
-- ARGV: complete from or ''; the count of partitions that have left the stream, and those;
--       then for each of the worker's: partition, topic, topic id, fence found, fence to set, committed offset or ''.
if not is_sound() or call('HGET', fence, 'server') ~= server then return false end
local first = 3 + ARGV[2]
for at = first, #ARGV, 6 do
  if (call('HGET', fence, 'next:' .. ARGV[at]) or '') ~= ARGV[at + 3] then return false end
end

local function drop_goal(partition)
  if call('HDEL', fence, 'goal:' .. partition) == 1 then call('HINCRBY', fence, 'behind', -1) end
end

raise('complete_from', ARGV[1])
for at = 3, first - 1 do drop_goal(ARGV[at]) end
for at = first, #ARGV, 6 do
  local partition, topic, id, _, start, goal = unpack(ARGV, at, at + 5)
  if call('HGET', fence, 'server:' .. partition) ~= server then call('HINCRBY', fence, 'adopted', 1) end
  call('HSET', fence, 'topic:' .. topic, id, 'next:' .. partition, start, 'server:' .. partition, server)
  if goal == '' then drop_goal(partition)
  else call('HINCRBY', fence, 'behind', call('HSET', fence, 'goal:' .. partition, goal)) end
end
return true
