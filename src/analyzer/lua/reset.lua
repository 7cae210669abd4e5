-- Forgets one key, or one item of it, and returns the fence as of that moment. Returns false if a bucket is new.
-- ARGV: the buckets that the caller saw, 'item' or 'key', the item, then the key's cell in each of those buckets.
if not is_sound() or table.concat(call('ZRANGE', deadlines, 0, -1), ',') ~= ARGV[1] then return false end
local names = #TYPES
for at = 4, #ARGV, names + 1 do
  if ARGV[2] == 'item' then call('ZREM', ARGV[at + 1], ARGV[3]) else call('UNLINK', unpack(ARGV, at + 1, at + names)) end
  if call('EXISTS', ARGV[at + 1]) == 0 then
    call('ZREM', cells, ARGV[at])
    if keys then call('SREM', keys, key_of(ARGV[at])) end
  end
end
call('HINCRBY', fence, 'resets', 1)
return call('HGETALL', fence)
