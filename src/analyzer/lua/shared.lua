-- Every script begins with this, then with its analyzer's kind, which defines TYPES and may define create, apply and trim.
--
-- A cell is what one key holds in one bucket. In ARGV it is its entry in `cells`, then one Redis key for each
-- of TYPES. Offsets stay strings throughout, because Lua's numbers would round them.
local fence, cells, deadlines, keys = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local call, ARGV = redis.call, ARGV
-- The server's run id. Another process than the fence was checked on may hold an older copy of the data.
local server = table.remove(ARGV)

-- An entry is 15 digits for the bucket, a colon, and the key.
local function key_of(entry) return string.sub(entry, 17) end

local function now()
  local time = call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- unpack fails at 8,000 values. 3,000 is whole pairs and triples.
local function call_in_parts(command, key, list, first, last, each)
  for from = first, last, 3000 do
    local reply = call(command, key, unpack(list, from, math.min(from + 2999, last)))
    if each then each(reply, from) end
  end
end

-- A key that was there before most likely has a TTL, and an earlier one.
local function live_until(key, deadline, existed)
  if call('PEXPIREAT', key, deadline, existed and 'GT' or 'NX') == 0 then
    call('PEXPIREAT', key, deadline, existed and 'NX' or 'GT')
  end
end

-- Sets a field of the fence, unless it is higher already or the value is ''.
local function raise(field, value)
  local number = tonumber(value)
  if number and number > (tonumber(call('HGET', fence, field)) or -math.huge) then call('HSET', fence, field, value) end
end

-- The policy can change at any time, so every script looks at how many keys the server has evicted.
local evicted = string.match(call('INFO', 'stats'), '\nevicted_keys:(%d+)') or '0'

-- Whether keys were evicted since the fence was checked. Another process than the one it names has counted from 0.
local function has_evicted()
  local state = call('HMGET', fence, 'server', 'evicted', 'may_evict')
  if state[1] == server then return state[2] and state[2] ~= evicted end
  return state[3] or (state[2] and evicted ~= '0')
end

-- Whether the fence describes the data: it is there, no script has failed half way since, and nothing was evicted.
local function is_sound()
  local state = call('HMGET', fence, 'definition', 'torn')
  return state[1] and not state[2] and not has_evicted()
end

-- All before this has expired, by the stream's clock or by TTL.
local function kept_from(time)
  local state = call('HMGET', fence, 'kept_from', 'bucket', 'last_bucket', 'last_deadline')
  local from, bucket = tonumber(state[1]) or -math.huge, tonumber(state[2])
  local is_all_gone = state[4] and tonumber(state[4]) <= time
  for _, start in ipairs(is_all_gone and { state[3] } or call('ZRANGEBYSCORE', deadlines, '-inf', time)) do
    from = math.max(from, start + bucket)
  end
  return from
end

-- Stores it, so that the deadlines which have passed can go.
local function raise_kept_from(time, least)
  local from = math.max(kept_from(time), least)
  if from > (tonumber(call('HGET', fence, 'kept_from')) or -math.huge) then call('HSET', fence, 'kept_from', from) end
  call('ZREMRANGEBYSCORE', deadlines, '-inf', time)
  return from
end

-- Removes up to `most` samples before `finish` from `by_time` and from `other`, and returns how many.
local function trim_samples(by_time, other, finish, most)
  local old = call('ZRANGEBYSCORE', by_time, '-inf', '(' .. finish, 'LIMIT', 0, most)
  if other then call_in_parts('ZREM', other, old, 1, #old) end
  if #old > 0 then call('ZREMRANGEBYRANK', by_time, 0, #old - 1) end
  return #old
end
