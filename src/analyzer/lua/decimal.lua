-- Redis adds fractions in binary, which makes 0.30000000000000004 of 0.1 and 0.2. This adds their digits.

-- The whole part and the millionths of a plain number, both with its sign.
local function split(text)
  local sign, whole, fraction = string.match(text, '^(%-?)(%d+)(%.?%d*)$')
  if not sign then error('another program wrote a value that is no number') end
  local factor = sign == '-' and -1 or 1
  return factor * whole, factor * math.floor(tonumber('0' .. fraction) * 1e6 + 0.5)
end

local function add_decimals(a, b)
  local a_whole, a_millionths = split(a)
  local b_whole, b_millionths = split(b)
  local millionths = (a_millionths + b_millionths) % 1e6
  local whole, sign = a_whole + b_whole + (a_millionths + b_millionths - millionths) / 1e6, ''
  if whole < 0 then
    sign, whole = '-', -whole
    if millionths > 0 then whole, millionths = whole - 1, 1e6 - millionths end
  end
  local fraction = string.gsub(string.format('.%06d', millionths), '%.?0*$', '')
  return sign .. string.format('%.0f', math.abs(whole)) .. fraction
end

-- A score is a float, which is good for 15 digits.
local function score_as_decimal(score)
  local number = tonumber(score)
  if number % 1 == 0 or math.abs(number) >= 1e14 then return string.format('%.0f', number) end
  return string.format(math.abs(number) < 1e9 and '%.6f' or '%.15g', number)
end
