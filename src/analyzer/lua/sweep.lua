-- Deletes the given cells if they have expired, as far as its budget goes, and returns the next ones that have.
-- ARGV: the budget, the most cells to return, then cells, each followed by the end of its bucket.
local from = is_sound() and raise_kept_from(now(), -math.huge) or math.huge
local budget, names = tonumber(ARGV[1]), #TYPES
for at = 3, #ARGV, names + 2 do
  local finish = ARGV[at + names + 1]
  if tonumber(finish) <= from then
    budget = budget - (trim and trim(at + 1, finish, budget) or 0)
    if budget <= 0 then break end
    if TYPES[1] == 'none' then call('UNLINK', ARGV[at + 1]) end
    call('ZREM', cells, ARGV[at])
    -- The last of a cell's Redis keys is the one that all of its key's buckets share.
    if keys and call('EXISTS', ARGV[at + names]) == 0 then call('SREM', keys, key_of(ARGV[at])) end
  end
end
if from == -math.huge then return {} end
local before = from == math.huge and '+' or string.format('(%015.0f', from + STAMP_SHIFT)
return call('ZRANGEBYLEX', cells, '-', before, 'LIMIT', 0, ARGV[2])
