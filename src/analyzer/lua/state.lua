-- What a query must know before it trusts the data.
-- A master that was demoted keeps its connections and its run id, and may have taken an older copy of the data.
if string.find(call('INFO', 'replication'), '\nrole:slave', 1, true) then return redis.error_reply('READONLY it is a replica') end
local state = call('HMGET', fence, 'version', 'definition', 'partitions', 'adopted', 'behind', 'newest', 'complete_from', 'left_out', 'server', 'latest')
if not is_sound() then return false end
local from = kept_from(now())
local is_rebuilding = state[9] ~= server or tonumber(state[4]) < tonumber(state[3]) or tonumber(state[5]) > 0
return { state[1], state[2], is_rebuilding and 1 or 0, from > -math.huge and from, state[6], state[7], state[8], state[10] }
