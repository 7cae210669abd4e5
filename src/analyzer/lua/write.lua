-- Compares the fence, applies one batch, and moves the fence. Returns false if the fence is elsewhere.
-- ARGV: number of the last reset, keep, oldest bucket that the clock keeps or '', newest event or '';
--       1 if this is the batch's last part; complete from or ''; the count of moves, each a partition, from and to;
--       then buckets, each its start, its counts of cells and of events, and each cell with its change;
--       then the newest event that is not from the future or '', and the clock or ''.
local clock = table.remove(ARGV)
local latest = table.remove(ARGV)
if not is_sound() or tonumber(call('HGET', fence, 'resets')) < tonumber(ARGV[1]) then return false end
local first_bucket = 8 + 3 * ARGV[7]
local is_next, is_applied = true, true
for at = 8, first_bucket - 1, 3 do
  local found, checked_on = unpack(call('HMGET', fence, 'next:' .. ARGV[at], 'server:' .. ARGV[at]))
  if checked_on ~= server then return false end
  is_next, is_applied = is_next and found == ARGV[at + 1], is_applied and found == ARGV[at + 2]
end

-- Version 0.1.0 kept only `newest`, which may be from the future.
local known = call('HMGET', fence, 'newest', 'latest')
if known[1] and not known[2] then raise('latest', tonumber(known[1]) <= now() and known[1] or clock) end

-- A lost reply, or another owner's write of the same records.
if is_applied then return true end
if not is_next then return false end

local time, width, names = now(), tonumber(call('HGET', fence, 'bucket')), #TYPES
local from = raise_kept_from(time, tonumber(ARGV[3]) or -math.huge)

-- An eviction can leave a cell's own key behind without its entry in the index. Every such key has a TTL.
local function delete_orphan(key, wanted_type)
  return wanted_type == 'none' and call('HEXISTS', fence, 'orphans') == 1 and call('PTTL', key) >= 0 and call('UNLINK', key)
end

-- One command tells that none of the new cells' own keys is taken, as is nearly always so.
local function are_own_keys_free(bucket)
  local own, taken = {}, 0
  for cell, place in ipairs(bucket.places) do
    if bucket.is_new[cell] then own[#own + 1] = ARGV[place + 1] end
  end
  call_in_parts('EXISTS', own[1], own, 1, #own, function(count) taken = taken + count end)
  return taken == 0
end

-- Nothing is rolled back if a script fails, so all that could fail is checked before the first change.
local buckets, existed, left_out, at = {}, {}, 0, first_bucket
while at <= #ARGV do
  local bucket, count = { start = ARGV[at], places = {}, ids = {}, is_new = {} }, tonumber(ARGV[at + 1])
  local is_kept = tonumber(bucket.start) >= from
  if not is_kept then left_out = left_out + ARGV[at + 2] end
  at = at + 3
  for cell = 1, count do
    bucket.places[cell], bucket.ids[cell] = at, ARGV[at]
    at = at + names + 2
  end
  if is_kept then
    buckets[#buckets + 1] = bucket
    call_in_parts('ZMSCORE', cells, bucket.ids, 1, count, function(known, first)
      for index = 1, #known do bucket.is_new[first + index - 1] = not known[index] end
    end)
    local first_unchecked = TYPES[1] == 'none' and are_own_keys_free(bucket) and 2 or 1
    for cell, place in ipairs(bucket.places) do
      for name = first_unchecked, bucket.is_new[cell] and names or 0 do
        local found = call('TYPE', ARGV[place + name]).ok
        existed[place + name] = found ~= 'none' or nil
        if found ~= 'none' and found ~= TYPES[name] and not delete_orphan(ARGV[place + name], TYPES[name]) then
          return redis.error_reply('FOREIGN another program wrote the key ' .. cjson.encode(ARGV[place + name]) ..
            '; delete it, or give the analyzer another prefix')
        end
      end
    end
  end
end

-- If a command fails all the same, this stays, and the analyzer is rebuilt instead of counting twice.
call('HSET', fence, 'torn', 1)
for _, bucket in ipairs(buckets) do
  local deadline = call('ZSCORE', deadlines, bucket.start)
  if not deadline then
    deadline = string.format('%.0f', math.max(time, bucket.start + width) + ARGV[2])
    call('ZADD', deadlines, deadline, bucket.start)
    live_until(deadlines, deadline)
    raise('last_bucket', bucket.start)
    raise('last_deadline', deadline)
  end
  local new_cells, new_keys = {}, {}
  for cell, place in ipairs(bucket.places) do
    local change, is_new = ARGV[place + names + 1], bucket.is_new[cell]
    local is_created = is_new and create and create(place + 1, change, deadline)
    if not is_created then apply(place + 1, change, is_new) end
    if is_new then
      for name = is_created and 2 or 1, names do
        if TYPES[name] == 'none' then call('PEXPIREAT', ARGV[place + name], deadline)
        else live_until(ARGV[place + name], deadline, existed[place + name]) end
      end
      new_keys[#new_keys + 1] = key_of(ARGV[place])
      new_cells[#new_cells + 1] = '0'
      new_cells[#new_cells + 1] = ARGV[place]
    end
  end
  if #new_cells > 0 then
    call_in_parts('ZADD', cells, new_cells, 1, #new_cells)
    live_until(cells, deadline)
    if keys then
      call_in_parts('SADD', keys, new_keys, 1, #new_keys)
      live_until(keys, deadline)
    end
  end
end

for move = 8, ARGV[5] == '1' and first_bucket - 1 or 0, 3 do
  call('HSET', fence, 'next:' .. ARGV[move], ARGV[move + 2])
  local goal = call('HGET', fence, 'goal:' .. ARGV[move])
  if goal and tonumber(ARGV[move + 2]) >= tonumber(goal) then
    call('HINCRBY', fence, 'behind', -call('HDEL', fence, 'goal:' .. ARGV[move]))
  end
end
raise('newest', ARGV[4])
raise('complete_from', ARGV[6])
raise('latest', latest)
if left_out > 0 then call('HINCRBY', fence, 'left_out', left_out) end
call('HDEL', fence, 'torn')
return true
